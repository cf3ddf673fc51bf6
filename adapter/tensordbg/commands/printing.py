"""`pt`, `pf` and `eval`."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping

from tensordbg.commands.files import save_array
from tensordbg.commands.layout import Printout
from tensordbg.commands.output import Line, line
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import CommandError, Flags, command, option, switch
from tensordbg.engine import presentation, snapshots
from tensordbg.engine.armed import near_names
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.ranges import Ranges, in_ranges, parse_ranges
from tensordbg.tensors.statistics import kind_of
from tensordbg.tensors.text import counted, summary
from tensordbg.tensors.view import view_of_array


def _ranges(text: str) -> Ranges:
    try:
        return parse_ranges(text)
    except ValueError as error:
        raise CommandError(str(error)) from None


_ALL = switch("-a --all", "print every element")
_WRITE = option("-w --write_path", "FILE", "write the elements to a .npy file")
_PRINTING = (
    option("name", "NAME[SLICE]", "as in hidden/Relu:0[0:50,:]"),
    _ALL,
    option(
        "-r --ranges", "RANGES", "mark the elements in these, as in [[-inf,-1],[1,inf]]", _ranges, default=()
    ),
    option("-n --number", "N", "which of the node's executions, from 0; by default the latest", int),
    switch("-s --numeric_summary", "add counts and statistics"),
    _WRITE,
)


@command("pt print_tensor", *_PRINTING)
def print_tensor(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Print a tensor of the run."""
    graph = prompt.graph
    if word := re.match(r"\$inputs\[\d+\]|\$out", flags.name):
        return _printed(
            prompt, word[0], prompt.frame.context.evaluate(word[0]), flags.name[word.end() :], flags
        )
    name, index = _split_slice(flags.name, lambda name: re.sub(r":\d+$", "", name) in graph.nodes)
    if re.sub(r":\d+$", "", name) not in graph.nodes:
        # Such as a weight, in eager code.
        given = [t for each in graph.run.executions for t in each.inputs if t.name == name and "." in name]
        if given:
            return _printed(prompt, name, given[-1], index, flags)
    node, slot = graph.node(name), None if name in graph.nodes else int(name.rpartition(":")[2])
    executions, label = graph.executions.get(node, []), graph.labels[node]
    if not executions:
        raise CommandError(f"{label} has no value: it has not run, or only hands one on.")
    number = len(executions) - 1 if flags.number is None else flags.number
    if not 0 <= number < len(executions):
        raise CommandError(
            f"{label} has run {counted(len(executions), 'time')}, so -n goes from 0 to {len(executions) - 1}."
        )
    execution = executions[number]
    outputs = execution.outputs
    if (slot or 0) >= len(outputs) or (slot is None and len(outputs) > 1):
        names = ", ".join(f"{label}:{n}" for n in range(len(outputs)))
        raise CommandError(f"{label} has {counted(len(outputs), 'output')}{names and ': '}{names}.")
    tensor, title = outputs[slot or 0], f"{label}:{slot or 0}"
    if graph.run.lists and not graph.run.lists(execution, tensor):
        raise CommandError(f"{title} was not kept: the filters of `run` left it out.")
    which = f" (-n {number} of 0 to {len(executions) - 1})" if len(executions) > 1 else ""
    return _printed(prompt, title, tensor, index, flags, which)


@command("pf print_feed", *_PRINTING)
def print_feed(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Print a feed of the run or, outside a Session, one of its arguments."""
    given = feeds(prompt)
    names = {alias: name for name in given for alias in (name, f"{name}:0", name.removesuffix(":0"))}
    name, index = _split_slice(flags.name, names.__contains__)
    if name not in names:
        hint = near_names(name, given) or (
            f" It has: {', '.join(list(given)[:10])}." if given else " It has none."
        )
        raise CommandError(f"The run has no feed or argument named {name!r}.{hint}")
    if flags.number:
        raise CommandError("A feed has just one value, so -n can only be 0.")
    return _printed(prompt, names[name], given[names[name]], index, flags)


def feeds(prompt: Prompt) -> Mapping[str, object]:
    details = (prompt.session.upcoming or prompt.stop.watch.run).details
    found = details.get("feeds", details.get("arguments", {}))
    assert isinstance(found, Mapping)
    # A fed array is the script's own, and the run's copy is what it held.
    kept = (
        {t.name: t for _, t in prompt.graph.tensors if t.is_kept}
        if "feeds" in details and prompt.session.stop
        else {}
    )
    return {name: kept.get(name, value) for name, value in found.items()}


@command(
    "eval ev",
    option("expression", "EXPRESSION", "with tensor names in backticks, as in np.sum(`sub:0`)"),
    _ALL,
    _WRITE,
    has_expression=True,
)
def evaluate(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Evaluate a NumPy expression. To send it to a file with >, put it in quotes."""
    context = dataclasses.replace(prompt.frame.context, names_are_arrays=True)
    result = context.evaluate(flags.expression)
    if context.values.is_tensor_type(type(result)) or isinstance(result, np.generic) or flags.write_path:
        shown = result if context.values.is_tensor_type(type(result)) else np.asarray(result)
        return _printed(
            prompt, flags.expression, shown, "", Flags(**vars(flags), ranges=(), numeric_summary=False)
        )
    return map(line, repr(snapshots.map_leaves(result, context.values.operand)).split("\n"))


def _printed(
    prompt: Prompt, title: str, value: object, index: str, flags: Flags, remark: str = ""
) -> Iterator[Line]:
    view = prompt.session.values.view_of_any(value)
    if view.elements is None:
        raise CommandError(f"{title} is {view.note}.")
    if view.parts:
        raise CommandError(f"{title} is {summary(view)}. Print its parts with eval: {', '.join(view.parts)}.")
    array = _sliced(np.asarray(view.elements), index)
    view = dataclasses.replace(view_of_array(array, view.spec.dtype, view.device), remark=view.remark)
    printout = prompt.printout = Printout(array, flags.ranges)
    yield [(f"{title}{index}", "name"), (f"{remark}  {summary(view)}", "")]
    if (flags.numeric_summary or flags.ranges) and kind_of(array) in (
        "other",
        *["complex"] * bool(flags.ranges),
    ):
        raise CommandError(f"{title} is {view.spec}, whose elements are not real numbers.")
    if flags.numeric_summary:
        yield line("  ".join(f"{name}: {fact}" for name, fact in presentation.statistics(array).items()))
    if flags.ranges:
        marked = int(in_ranges(array, flags.ranges).sum())
        yield line(
            f"{marked:,} of {counted(array.size, 'element')} are in the ranges, and marked with *.", "mark"
        )
    if flags.write_path:
        yield line(f"Wrote {save_array(flags.write_path, array)}.")
    if array.ndim and (flags.all or not flags.write_path):
        yield from printout.lines(prompt.width, flags.all)


def _split_slice(text: str, is_name: Callable[[str], bool]) -> tuple[str, str]:
    """A name may have brackets of its own, as `params['w']` does."""
    cuts = [len(text), *(found.start() for found in reversed(list(re.finditer(r"\[", text))))]
    cut = next((cut for cut in cuts if is_name(text[:cut])), cuts[-1])
    return text[:cut], text[cut:]


def _sliced(array: Array, index: str) -> Array:
    try:
        return np.asarray(eval(f"x{index}", {"__builtins__": {}, "x": array})) if index else array
    except (SyntaxError, NameError, TypeError, ValueError, IndexError) as error:
        why = (
            "it is not a NumPy slice"
            if isinstance(error, SyntaxError | NameError)
            else str(error).partition("\n")[0]
        )
        raise CommandError(f"Cannot take {index} of shape {list(array.shape)}: {why}.") from None

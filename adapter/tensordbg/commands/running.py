"""`run`, `ri`, `inject`, and stepping."""

import contextlib
from collections.abc import Iterator

from tensordbg.commands import listing, printing, profile, stack
from tensordbg.commands.output import Line, line
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import (
    COMMANDS,
    CommandError,
    Flags,
    command,
    count,
    matches,
    option,
    regex,
    switch,
)
from tensordbg.engine.orders import FilterError, Order
from tensordbg.engine.retention import Budget
from tensordbg.engine.stepping import Motion
from tensordbg.graph.run import Execution, Tensor
from tensordbg.tensors.text import counted, summary
from tensordbg.tensors.view import Spec

# On arrival. The commands themselves list all.
_MOST_ROWS = 20


@command(
    "run r",
    switch("-n --no_debug", "keep nothing, and stop before the run that follows"),
    option("-t --times", "N", "execute N runs, and keep the last", count, default=1),
    option(
        "-f --till_filter_pass",
        "FILTER",
        "go on until a tensor passes it, such as has_inf_or_nan",
        dest="filter",
    ),
    listing.FILTER_EXEMPT,
    option("--node_name_filter", "REGEX", "keep only tensors whose nodes' names begin so", regex),
    option("--op_type_filter", "REGEX", "keep only tensors whose ops begin so", regex),
    option("--tensor_dtype_filter", "REGEX", "keep only tensors whose types begin so, as in float.*", regex),
    switch("-p --profile", "time each node, for lp and ps"),
)
def run(prompt: Prompt, flags: Flags) -> list[Line]:
    """Execute a run, or finish this one, and stop after it with all of its tensors."""
    listing.check_filter(prompt, flags)
    patterns = (flags.node_name_filter, flags.op_type_filter, flags.tensor_dtype_filter)
    if flags.no_debug and (flags.filter or flags.profile or any(patterns)):
        raise CommandError("-n keeps nothing, so it goes only with -t.")

    if flags.profile and prompt.session.player:
        raise CommandError("A recording cannot be timed.")

    def lists(execution: Execution, tensor: Tensor) -> bool:
        return all(map(matches, patterns, (execution.node.name, execution.node.op, tensor.spec.dtype)))

    settings = prompt.settings
    order = Order(
        prompt.session.next_run + flags.times - 1 + flags.no_debug,
        stops_before=flags.no_debug,
        filter=flags.filter or "",
        exempt=flags.filter_exclude_node_names,
        lists=lists if any(patterns) else None,
        is_profiled=flags.profile,
        budget=Budget(settings["memory_budget_mib"] << 20, settings["disk_budget_mib"] << 20),
    )
    prompt.session.give(order)
    prompt.motion = "run"
    return []


@command("ri run_info")
def run_info(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Show the run's number, fetches and feeds."""
    upcoming = prompt.session.upcoming
    run = upcoming or prompt.stop.watch.run
    state = (
        "about to begin" if upcoming else "over" if prompt.stop.order or prompt.stop.error else "under way"
    )
    yield line(f"Run {run.number}: {run.title}, {state}", "heading")
    if fetches := run.details.get("fetches"):
        yield line(f"Fetches: {fetches}")
    given, values = printing.feeds(prompt), prompt.session.values
    if given or "feeds" in run.details:
        yield line(counted(len(given), "feed" if "feeds" in run.details else "argument"))
    for name, value in list(given.items())[: getattr(flags, "most", None)]:
        text = summary(values.view(value)) if values.is_tensor_type(type(value)) else repr(value)
        yield [(f"  {name}", "name"), (f"  {text}", "")]
    if not upcoming and (injected := prompt.stop.watch.run.injected):
        yield line(f"Changed by injecting {', '.join(injected)}.", "mark")


@command(
    "inject",
    option("tensor", "TENSOR", "an output of the node that has just run, or $out"),
    option("expression", "EXPRESSION", "of the same shape and type, as in np.nan_to_num($out)"),
    has_expression=True,
)
def inject(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Replace a tensor for the rest of the run."""
    stop, name = prompt.stop, flags.tensor.strip("`")
    if name.startswith("$"):
        target = prompt.session.stack()[0].context.evaluate(name)
    else:
        node = prompt.graph.node(name)
        slot = 0 if name in prompt.graph.nodes else int(name.rpartition(":")[2])
        outputs = stop.head.outputs[slot : slot + 1] if node is stop.head.node else ()
        target = outputs[0] if outputs else Tensor(name, node.outputs[0] if node.outputs else Spec("", None))
    if not isinstance(target, Tensor):
        raise CommandError(f"{name} is not one tensor. Name one of the node's outputs, as in $out[0].")
    tensor = prompt.session.inject(target, prompt.frame.context.compute(flags.expression))
    yield [(tensor.name, "name"), (f"  {summary(prompt.session.values.view(tensor))}", "")]


def _declare_motion(names: str, motion: Motion, summary: str) -> None:
    def move(prompt: Prompt, flags: Flags) -> list[Line]:
        if motion == "back" and not prompt.session.stop:
            raise CommandError("Going back needs a node or a run to be at hand.")
        prompt.motion = motion
        return []

    move.__doc__ = summary
    command(names)(move)


_declare_motion("step", "into", "Go to the next node.")
_declare_motion("next", "over", "Go to the next line's result.")
_declare_motion("back", "back", "Go to the previous node of this run.")
_declare_motion("continue", "continue", "Go on until a breakpoint, or to the script's end.")


def arrival(prompt: Prompt) -> Iterator[Line]:
    """What a stop says of itself."""
    stop = prompt.session.stop
    if prompt.session.upcoming:
        yield from run_info(prompt, Flags(most=_MOST_ROWS))
    elif not (stop and stop.order and stop.cursor is stop.head):
        yield from stack.position(prompt)
    else:
        order, graph = stop.order, prompt.graph
        yield line(stop.description, "heading")
        if order.is_profiled:
            lines, name = profile.listing(graph, COMMANDS["lp"].read("")[0], _MOST_ROWS + 1), "lp"
        else:
            found = graph.tensors
            with contextlib.suppress(FilterError):
                found = prompt.session.passing(order.filter, order.exempt, found) if order.filter else found
            passed = order.filter if found is not graph.tensors else None
            lines, name = (
                listing.listing(prompt, found, passed, _MOST_ROWS + 1),
                f"lt -f {passed}" if passed else "lt",
            )
        yield from lines[: _MOST_ROWS + 2]
        yield from [line(f"… `{name}` lists all.", "dim")] * (len(lines) > _MOST_ROWS + 2)

"""`lt`."""

import math
from collections.abc import Callable, Iterator

from tensordbg.commands.output import Line, line, table
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import CommandError, Flags, command, matches, option, regex, switch
from tensordbg.engine.retention import size_of
from tensordbg.graph.run import NOT_KEPT, Execution, Tensor
from tensordbg.tensors.text import counted

_ORDERS: dict[str, Callable[[tuple[Execution, Tensor]], int | str]] = {
    "timestamp": lambda pair: pair[0].index,
    "dump_size": lambda pair: size_of(pair[1].spec),
    "op_type": lambda pair: pair[0].node.op,
    "tensor_name": lambda pair: pair[1].name,
}


FILTER_EXEMPT = option(
    "-fenn --filter_exclude_node_names", "REGEX", "nodes to which the filter does not apply", regex
)
BY_NAME = option("-n --node_name_filter", "REGEX", "only nodes whose names begin so", regex)
BY_OP = option("-t --op_type_filter", "REGEX", "only nodes whose ops begin so", regex)
REVERSE = switch("-r --reverse", "in the opposite order")


def check_filter(prompt: Prompt, flags: Flags) -> None:
    known = sorted(prompt.session.filter_names)
    if flags.filter and flags.filter not in known:
        raise CommandError(f"There is no filter {flags.filter!r}. There is: {', '.join(known)}.")
    if flags.filter_exclude_node_names and not flags.filter:
        raise CommandError("-fenn needs a filter, given with -f.")


@command(
    "lt list_tensors",
    BY_NAME,
    BY_OP,
    option(
        "-f --tensor_filter", "FILTER", "only tensors that pass it, such as has_inf_or_nan", dest="filter"
    ),
    FILTER_EXEMPT,
    option("-s --sort_by", "", "the order", choices=list(_ORDERS), default="timestamp"),
    REVERSE,
)
def list_tensors(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """List the run's tensors."""
    check_filter(prompt, flags)
    graph = prompt.graph
    found = [
        (execution, tensor)
        for execution, tensor in graph.tensors
        if matches(flags.node_name_filter, graph.labels[execution.node])
        and matches(flags.op_type_filter, execution.node.op)
    ]
    lost = sum(not tensor.is_kept and tensor.absence == NOT_KEPT for _, tensor in found)
    if flags.filter:
        found = prompt.session.passing(flags.filter, flags.filter_exclude_node_names, found)
    found.sort(key=_ORDERS[flags.sort_by], reverse=flags.reverse)
    yield from listing(prompt, found, flags.filter)
    if lost:
        unchecked = ", and the filter did not see them" if flags.filter else ""
        remedy = (
            "--record-runs keeps a run in full." if prompt.session.player else "`config` has the budgets."
        )
        yield line(f"{counted(lost, 'tensor')} could not be kept{unchecked}. {remedy}", "mark")
    if forgotten := graph.run.executions[0].index:
        yield line(f"The run's first {counted(forgotten, 'node')} were not kept.", "mark")
    if graph.run.lists:
        yield line("Tensors that the filters of `run` left out were not kept.", "mark")


def listing(
    prompt: Prompt, found: list[tuple[Execution, Tensor]], passed: str | None, most: int | None = None
) -> list[Line]:
    graph = prompt.graph
    start, texts = graph.run.executions[0].time, {tensor.spec: ("", "") for _, tensor in found[:most]}
    texts = {spec: (_size(size_of(spec)), str(spec)) for spec in texts}
    rows = [
        (
            "-" if math.isnan(start) else f"{(e.time - start) * 1e3:.3f}",
            *texts[t.spec],
            e.node.op,
            graph.tensor_name(e, t),
            _state(t),
        )
        for e, t in found[:most]
    ]
    title = f"{counted(len(found), 'tensor')} in run {graph.run.number}" + (
        f" passed {passed}" if passed else ""
    )
    heading = ("t (ms)", "size", "shape", "op", "tensor", "")
    return [line(title, "heading"), *(table(heading, rows, name=4, numbers=(0, 1)) if rows else ())]


def _size(count: int) -> str:
    power = min(int(math.log10(count or 1)) // 3, 3)
    return f"{count / 1000**power:.3g} {' kMG'[power].strip()}B"


def _state(tensor: Tensor) -> str:
    if tensor.value is not None:
        return "injected" if tensor.is_injected else ""
    return "on disk" if tensor.is_kept else tensor.absence

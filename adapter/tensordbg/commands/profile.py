"""`lp`."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tensordbg.commands.graph import RunGraph
from tensordbg.commands.listing import BY_NAME, BY_OP, REVERSE
from tensordbg.commands.output import Line, line, table
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import CommandError, Flags, command, count, matches, option, regex
from tensordbg.engine.sources import own_line
from tensordbg.graph.node import Node
from tensordbg.tensors.text import TIME_UNITS, counted, duration

UNIT = option(
    "--time_unit", "", "by default, whichever suits each time", choices=list(TIME_UNITS), default=""
)
_TIME = r"\s*(\d+(?:\.\d*)?)\s*(us|ms|s|)\s*"


def _interval(text: str) -> tuple[float, float]:
    found = re.fullmatch(rf"([<>])=?{_TIME}", text) or re.fullmatch(rf"(\[){_TIME},{_TIME}\]", text)
    if not found:
        raise CommandError(f"{text} is not a time such as >1ms, <50us or [1ms,2ms].")
    kind, *parts = found.groups()
    first, *rest = (
        float(n) * TIME_UNITS[unit or "us"] for n, unit in zip(parts[::2], parts[1::2], strict=True)
    )
    return (0.0, first) if kind == "<" else (first, rest[0] if rest else math.inf)


def times(graph: RunGraph) -> dict[Node, float]:
    """Over all of each node's executions. A node that only calls others has none of its own."""
    found: dict[Node, float] = defaultdict(float)
    for execution in graph.run.executions if graph.run.is_profiled else ():
        if execution.seconds is not None:
            found[execution.node] += execution.seconds
    return found


@command(
    "lp list_profile",
    BY_NAME,
    BY_OP,
    option("-f --file_path_filter", "REGEX", "only nodes in files whose paths begin so", regex),
    option("--min_lineno", "N", "only nodes from this line on", count, default=0),
    option("--max_lineno", "N", "only nodes before this line", count, default=math.inf),
    option(
        "-e -o --execution_time --op_time",
        "TIME",
        "only nodes that took so long, as in >1ms or [10us,1ms]",
        _interval,
        default=(0, math.inf),
    ),
    option(
        "-s --sort_by",
        "",
        "the order",
        choices=["exec_time", "op_time", "node", "op_type", "line"],
        default="exec_time",
    ),
    REVERSE,
    UNIT,
)
def list_profile(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """List the time that each node took, the slowest first."""
    if not prompt.graph.run.is_profiled:
        raise CommandError("This run was not profiled. `run -p` profiles the next.")
    yield from listing(prompt.graph, flags)


def listing(graph: RunGraph, flags: Flags, most: int | None = None) -> list[Line]:
    found: list[tuple[Any, tuple[str, ...]]] = []
    taken, (shortest, longest) = times(graph), flags.execution_time
    total = sum(taken.values())
    for node, seconds in taken.items():
        path, number = (node.site.span.file, own_line(node.site.span)) if node.site else ("", 0)
        label = graph.labels[node]
        is_named = matches(flags.node_name_filter, label) and matches(flags.op_type_filter, node.op)
        is_there = matches(flags.file_path_filter, path) and flags.min_lineno <= number < flags.max_lineno
        if is_named and is_there and shortest <= seconds <= longest:
            keys = {"node": label, "op_type": node.op, "line": (path, number)}
            share = f"{seconds / (total or 1):.1%}"
            where = path and f"{os.path.basename(path)}:{number}"
            row = (
                duration(seconds, flags.time_unit),
                share,
                str(len(graph.executions[node])),
                node.op,
                label,
                where,
            )
            found.append((keys.get(flags.sort_by, -seconds), row))
    found.sort(key=lambda entry: entry[0], reverse=flags.reverse)
    whole = duration(total, flags.time_unit)
    title = f"{counted(len(found), 'node')} of run {graph.run.number}, whose nodes took {whole} in all"
    heading, rows = ("time", "share", "calls", "op", "node", "line"), [row for _, row in found[:most]]
    return [line(title, "heading"), *(table(heading, rows, name=4, numbers=(0, 1, 2)) if rows else ())]

"""`ls` and `ps`."""

import os
from collections import defaultdict
from collections.abc import Iterator

from tensordbg.commands import profile
from tensordbg.commands.graph import RunGraph
from tensordbg.commands.listing import BY_NAME
from tensordbg.commands.output import Line, line, table
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import CommandError, Flags, command, count, matches, option, regex, switch
from tensordbg.engine.armed import near_names
from tensordbg.engine.sources import own_line
from tensordbg.engine.texts import text_of
from tensordbg.graph.node import Node
from tensordbg.graph.site import Role
from tensordbg.store.files import canonical
from tensordbg.tensors.text import counted, duration


@command(
    "ls list_source", option("-p --path_filter", "REGEX", "only files whose paths begin so", regex), BY_NAME
)
def list_source(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """List the files that created the run's nodes, yours first."""
    graph, rows = prompt.graph, []
    users = {
        place.span.file
        for stack in graph.stacks.values()
        for place in stack
        if place.role is not Role.LIBRARY
    }
    for path, lines in sorted(_lines(graph).items(), key=lambda file: (file[0] not in users, file[0])):
        found = {
            n: [each for each in nodes if matches(flags.node_name_filter, graph.labels[each])]
            for n, nodes in lines.items()
        }
        nodes = {node for each in found.values() for node in each}
        if nodes and matches(flags.path_filter, path):
            tensors = len({tensor.name for execution, tensor in graph.tensors if execution.node in nodes})
            rows.append(
                (str(len(nodes)), str(tensors), str(min(n for n, each in found.items() if each)), path)
            )
    yield line(f"{counted(len(rows), 'file')} created nodes of run {graph.run.number}", "heading")
    yield from (
        table(("nodes", "tensors", "first line", "file"), rows, name=3, numbers=(0, 1, 2)) if rows else ()
    )


@command(
    "ps print_source",
    option("path", "FILE", "a path or its end; by default the selected frame's file", nargs="?"),
    switch("-t --tensors", "show tensors in place of nodes"),
    option("-b --line_begin --init_line", "N", "the first line to print", count, default=1),
    option("-m --max_elements_per_line", "N", "the most to name for each line", count, default=10),
    profile.UNIT,
)
def print_source(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Print a file with the nodes that each line created and, after `run -p`, with their time."""
    graph, files = prompt.graph, _lines(prompt.graph)
    span = None if flags.path else prompt.frame.span
    path = find_file(flags.path or (span.file if span else ""), list(files))
    texts, times = text_of(path).removesuffix("\n").split("\n"), profile.times(graph)
    if flags.line_begin > len(texts):
        raise CommandError(f"{path} has {counted(len(texts), 'line')}.")
    tensors: dict[Node, dict[str, None]] = defaultdict(dict)
    for execution, tensor in graph.tensors if flags.tensors else ():
        tensors[execution.node][graph.tensor_name(execution, tensor)] = None
    yield line(path, "heading")
    for number, text in enumerate(texts[flags.line_begin - 1 :], flags.line_begin):
        nodes = files[path].get(number, {})
        seconds = [times[node] for node in nodes if node in times]
        margin = f"{duration(sum(seconds), flags.time_unit) if seconds else '':>10} " if times else ""
        yield [(margin, "mark"), (f"{number:>4} ", "dim"), (text.expandtabs(4), "")]
        names = [
            name for node in nodes for name in (tensors[node] if flags.tensors else [graph.labels[node]])
        ]
        if names:
            most, indent = flags.max_elements_per_line, " " * (len(margin) + 5)
            more = f" and {len(names) - most:,} more" if len(names) > most else ""
            yield [(f"{indent}└ ", "dim"), (", ".join(names[:most]), "name"), (more, "dim")]


def find_file(given: str, paths: list[str]) -> str:
    exact = [path for path in paths if canonical(path) == canonical(os.path.expanduser(given))]
    found = exact or [path for path in paths if path.endswith(os.sep + os.path.normpath(given))]
    if len(found) > 1:
        raise CommandError(f"{given} could be {' or '.join(found[:3])}.")
    if not found:
        raise CommandError(
            f"No node of this run comes from {given!r}.{near_names(given, map(os.path.basename, paths))}"
        )
    return found[0]


def _lines(graph: RunGraph) -> dict[str, dict[int, dict[Node, None]]]:
    """By file and line, each node that has it anywhere in its stack."""
    found: dict[str, dict[int, dict[Node, None]]] = defaultdict(lambda: defaultdict(dict))
    for node, stack in graph.stacks.items():
        for place in stack if node.source != "argument" else ():
            line = place.span.line if place.role is Role.LIBRARY else own_line(place.span)
            found[place.span.file][line][node] = None
    return found

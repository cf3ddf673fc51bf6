"""What stands at the end of each line, and above each function and class."""

import functools
from collections.abc import Mapping

from lsprotocol import types

from tensordbg.lsp.documents import Document, stacks_of
from tensordbg.lsp.graphs import Node, Spot, shapes_text
from tensordbg.lsp.text import printable
from tensordbg.tensors.text import counted
from tensordbg.tensors.view import Spec, widest

# A line that makes more, with gradients or updates among them, has no one result.
_MOST_WITH_A_RESULT = 3
_KINDS = {"backward": "gradient node", "update": "optimizer node"}


def inlay_hints(document: Document, lines: types.Range, blamed: Mapping[int, str]) -> list[types.InlayHint]:
    """`blamed` has the marks of the lines that made a finding's NaN or Inf."""
    return [
        types.InlayHint(end, label(document.latest(line), blamed.get(line, "")), padding_left=True)
        for line, _ in document.annotated(lines.start.line + 1, lines.end.line + 1)
        if (end := document.line_range(line).end) <= lines.end
    ]


def label(spots: list[Spot], mark: str = "") -> str:
    """For example `Mul f32[100] +2`."""
    # A line may run a compiled function among its eager ops, and each is in a graph of its own.
    spot = max(spots, key=lambda spot: (spot.result_end, not spot.graph.header.is_eager))
    result, parts = (
        Node(spot.graph, spot.results[-1]),
        {each.graph.header.is_eager: each for each in reversed(spots)},
    )
    is_mixed = len(parts) == 2 and (parts[True].result_end != parts[False].result_end)
    count = sum(each.count for each in parts.values()) if is_mixed else spot.count
    if spot.passes == {"forward"} or count <= _MOST_WITH_A_RESULT:
        words = [result.op, shapes_text(_shapes(spot, spots)), f"+{count - 1}" * (count > 1)]
    else:
        words = [counted(count, _KINDS.get(result.pass_, "node") if len(spot.passes) == 1 else "node")]
    return printable(" ".join(filter(None, [*words, _trouble(spots) or mark])))


def code_lenses(document: Document, has_commands: bool) -> list[types.CodeLens]:
    """A client that lacks our commands gets the count, as a plain label."""
    lenses = []
    for definition in document.outline.definitions:
        found = dict(document.annotated(definition.line, definition.end_line))
        if count := sum(graph.count(stacks) for graph, stacks in stacks_of(found.values()).items()):
            where = document.line_range(definition.line)
            if not has_commands:
                lenses.append(types.CodeLens(where, types.Command(counted(count, "node"), "")))
                continue
            commands: list[tuple[str, str, list[object]]] = [
                (counted(count, "node"), "listNodes", [definition.line, definition.end_line]),
                ("Break on nodes", "breakOnNodes", [list(found)]),
            ]
            lenses += [
                types.CodeLens(
                    where, types.Command(title, f"tensordbg.{name}", arguments=[document.uri, *given])
                )
                for title, name, given in commands
            ]
    return lenses


def _shapes(chosen: Spot, spots: list[Spot]) -> tuple[Spec, ...]:
    """Over all the executions of the line that end with the same op of the same expression."""
    result = Node(chosen.graph, chosen.results[-1])
    ends = (
        node
        for spot in spots
        for node in spot.graph.nodes(spot.results)
        if node.op == result.op and spot.end_of(node.number) == chosen.result_end
    )
    kinds = {node.outputs for node in ends if len(node.outputs) == len(result.outputs)}
    return tuple(functools.reduce(widest, slot) for slot in zip(*kinds, strict=True))


def _trouble(spots: list[Spot]) -> str:
    found = [
        spot.graph.troubles[stack] for spot in spots for stack in spot.graph.troubles.keys() & spot.stacks
    ]
    if not found:
        return ""
    is_own, kind, run = max(found)
    return f"⚠ {kind}{'' if is_own else ' gradient'} in run {run}"

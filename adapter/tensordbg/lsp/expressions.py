"""The nodes of the expression at a position."""

import re
from typing import NamedTuple

from lsprotocol import types

from tensordbg.lsp.documents import Document
from tensordbg.lsp.graphs import Graph, Node, Spot
from tensordbg.store.index_format import Location

# How far from a position the operator of the expression around it may be.
_REACH = 30
_TARGET = re.compile(r"(\s*[\w.]+)\s*=\s*")


class Expression(NamedTuple):
    range: types.Range
    graph: Graph
    # In order, so the result is last.
    numbers: list[int]

    @property
    def result(self) -> Node:
        return Node(self.graph, self.numbers[-1])


def expressions_at(document: Document, position: types.Position) -> list[Expression]:
    """The innermost that made nodes, once for each graph, in the order of `Document.spots`."""
    line = position.line + 1
    nearby = sorted(range(line - _REACH, line + _REACH), key=lambda other: abs(other - line))
    found = [
        (where, spot, number)
        for other in nearby
        for spot in document.spots(other)
        for number in spot.locations
        if _may_reach(spot.graph.columns.locations[number], line - other)
        and (where := document.range_of(spot.graph, spot.graph.columns.locations[number]))
    ]
    around = [where for where, _, _ in found if where.start <= position < where.end]
    if not around and (value := _value_of_target(document, position)):
        around = sorted(
            (where for where, _, _ in found if where.start == value), key=lambda where: where.end
        )[-1:]
    if not around:
        return []
    chosen = max(around, key=lambda where: (where.start, -where.end.line, -where.end.character))
    expressions = (
        Expression(where, spot.graph, _made_at(spot, n)) for where, spot, n in found if where == chosen
    )
    return [each for each in expressions if each.numbers]


def _may_reach(location: Location, distance: int) -> bool:
    return location.line <= location.own_line + distance <= location.end_line


def _made_at(spot: Spot, location: int) -> list[int]:
    graph = spot.graph
    return spot.numbers if len(spot.locations) == 1 else graph.made_by(graph.stacks_through([location]))


def _value_of_target(document: Document, position: types.Position) -> types.Position | None:
    """If the position is on the one name that an assignment gives a value, where that value begins."""
    lines = document.outline.lines
    target = _TARGET.match(lines[position.line]) if position.line < len(lines) else None
    if (
        target
        and document.line_range(position.line + 1).start <= position
        and position.character < document.width(target[1])
    ):
        return types.Position(position.line, document.width(target[0]))
    return None

"""A file as it is now, with the nodes of each line that is still the one that ran."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from lsprotocol import types

from tensordbg.lsp.graphs import Graph, Node, Spot
from tensordbg.store.edits import LineMap, follow
from tensordbg.store.index_format import Location
from tensordbg.store.outline import outline_of


class Document:
    """Lines count from 1, except in the protocol's own types."""

    def __init__(
        self, uri: str, text: str, graphs: Sequence[tuple[Graph, int]], width: Callable[[str], int]
    ) -> None:
        """Each graph comes with its number for this file. `width` measures a text in the client's units."""
        self.uri = uri
        self.text = text
        self.outline = outline_of(text)
        self.width = width
        self._graphs = sorted(graphs, key=lambda pair: -pair[0].header.launch)
        self._maps: dict[Graph, LineMap] = {graph: follow(graph.source(file), text) for graph, file in graphs}
        self._spots: dict[int, list[Spot]] = {}

    def spots(self, line: int) -> list[Spot]:
        """Of the latest launch first, and within a launch the one with the most nodes."""
        if line not in self._spots:
            found = (
                graph.spots.get((file, self._maps[graph].old.get(line, 0))) for graph, file in self._graphs
            )
            intact = [spot for spot in found if spot and spot.count and self._is_intact(spot)]
            self._spots[line] = sorted(intact, key=lambda spot: (-spot.graph.header.launch, -spot.count))
        return self._spots[line]

    def latest(self, line: int) -> list[Spot]:
        """Those of the latest launch that ran the line."""
        spots = self.spots(line)
        return [spot for spot in spots if spot.graph.header.launch == spots[0].graph.header.launch]

    def annotated(self, first: int = 1, last: int | None = None) -> Iterator[tuple[int, Spot]]:
        """Each line that has nodes, with the spot that stands for it."""
        for line in range(max(first, 1), min(last or len(self.outline.lines), len(self.outline.lines)) + 1):
            if spots := self.spots(line):
                yield line, spots[0]

    def is_current(self, graph: Graph, location: Location) -> bool:
        """Whether the line is still there, and no later launch of the graph's script has run it."""
        spots = self.spots(self._maps[graph].new.get(location.own_line, 0))
        launches = [
            each.graph.header.launch for each in spots if each.graph.header.script == graph.header.script
        ]
        return not launches or launches[0] <= graph.header.launch

    def range_of(self, graph: Graph, location: Location) -> types.Range | None:
        shift = self._maps[graph].shift(location.line, location.end_line)
        if shift is None:
            return None
        start = self._position(location.line + shift, location.column)
        return types.Range(start, self._position(location.end_line + shift, location.end_column))

    def line_range(self, line: int) -> types.Range:
        """Without its indentation."""
        text = self.outline.lines[line - 1]
        indent = len(text) - len(text.lstrip())
        return types.Range(
            self._position(line, indent), self._position(line, len(text.encode(errors="replace")))
        )

    def _is_intact(self, spot: Spot) -> bool:
        lines, locations = self._maps[spot.graph], spot.graph.columns.locations
        return all(lines.shift(locations[n].line, locations[n].end_line) is not None for n in spot.locations)

    def _position(self, line: int, column: int) -> types.Position:
        before = self.outline.lines[line - 1].encode(errors="replace")[:column].decode(errors="ignore")
        mark = "\ufeff" if line == 1 and self.text.startswith("\ufeff") else ""
        return types.Position(line - 1, self.width(mark + before))


def stacks_of(spots: Iterable[Spot]) -> dict[Graph, set[int]]:
    """A node counts once, though its stack passes through several of the lines."""
    stacks: dict[Graph, set[int]] = defaultdict(set)
    for spot in spots:
        stacks[spot.graph] |= spot.stacks
    return stacks


def nodes_of(spots: Iterable[Spot]) -> list[Node]:
    return [node for graph, stacks in stacks_of(spots).items() for node in graph.nodes(graph.made_by(stacks))]

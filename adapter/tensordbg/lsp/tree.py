"""The rows of the Graph Sources view: files, their lines, their nodes, and each node's data flow."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lsprotocol import types

from tensordbg.lsp import hints, navigation
from tensordbg.lsp.catalog import Catalog
from tensordbg.lsp.documents import nodes_of
from tensordbg.lsp.graphs import Node
from tensordbg.lsp.text import printable
from tensordbg.tensors.text import counted

MOST_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Row:
    label: str
    description: str = ""
    # A product icon's name.
    icon: str = ""
    # Asks for its children.
    key: list[Any] | None = None
    location: types.Location | None = None
    # A node's, for a breakpoint.
    name: str | None = None


class Tree:
    def __init__(self, catalog: Catalog, path_filter: str, name_filter: str) -> None:
        """Raises `re.error`."""
        self._catalog = catalog
        self._path, self._name = (re.compile(each, re.IGNORECASE) for each in (path_filter, name_filter))

    def children(self, key: Sequence[Any]) -> list[Row]:
        match key:
            case ["file", str(path)]:
                return _capped(self._lines(path))
            case ["line", str(path), int(line)]:
                return self._node_rows(self._matching(nodes_of(self._catalog.document(path).spots(line)[:1])))
            case ["node", str(graph), int(number)] if node := self._catalog.node(graph, number):
                return [
                    Row(side, str(len(nodes)), icon, [side, graph, number])
                    for side, (icon, nodes) in _sides(node).items()
                    if nodes
                ]
            case [str(side), str(graph), int(number)] if node := self._catalog.node(graph, number):
                return self._node_rows(_sides(node)[side][1])
            case []:
                return self._files()
        return []

    def _files(self) -> list[Row]:
        rows = []
        for path, is_users in sorted(self._catalog.files(), key=lambda file: (not file[1], file[0])):
            spots = (
                (spot for _, spot in self._catalog.document(path).annotated())
                if self._path.search(path)
                else ()
            )
            if nodes := self._matching(nodes_of(spots)):
                tensors = sum(len(node.outputs) for node in nodes)
                folder = os.path.basename(os.path.dirname(path))
                text = f"{counted(len(nodes), 'node')}, {counted(tensors, 'tensor')} · {folder}"
                rows.append(
                    Row(os.path.basename(path), text, "file-code" if is_users else "library", ["file", path])
                )
        return rows

    def _lines(self, path: str) -> list[Row]:
        document = self._catalog.document(path)
        return [
            Row(
                f"{line}: {printable(document.outline.lines[line - 1].strip())}",
                hints.label(document.latest(line)),
                key=["line", path, line],
                location=types.Location(document.uri, document.line_range(line)),
            )
            for line, spot in document.annotated()
            if not self._name.pattern or self._matching(nodes_of([spot]))
        ]

    def _matching(self, nodes: list[Node]) -> list[Node]:
        return [node for node in nodes if self._name.search(node.name)] if self._name.pattern else nodes

    def _node_rows(self, nodes: Sequence[Node | str]) -> list[Row]:
        rows = [
            Row(printable(each)) if isinstance(each, str) else node_row(each, self._catalog.locate(each))
            for each in nodes[:MOST_ROWS]
        ]
        return _capped(rows, len(nodes))


def node_row(node: Node, location: types.Location | None) -> Row:
    key = ["node", node.graph.id, node.number]
    return Row(navigation.title(node), navigation.detail(node), "symbol-operator", key, location, node.name)


def _sides(node: Node) -> dict[str, tuple[str, Sequence[Node | str]]]:
    return {
        "inputs": ("call-incoming", node.inputs),
        "recipients": ("call-outgoing", node.recipients),
        "gradient nodes": ("reply", node.gradients),
    }


def _capped(rows: list[Row], count: int = 0) -> list[Row]:
    more = max(count, len(rows)) - MOST_ROWS
    return [*rows[:MOST_ROWS], Row(f"{more:,} more", "filter by name to see them")] if more > 0 else rows

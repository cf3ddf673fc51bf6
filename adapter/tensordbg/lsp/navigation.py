"""Nodes as symbols, and data flow as a call hierarchy."""

import itertools
from collections.abc import Iterable, Iterator

from lsprotocol import types

from tensordbg.lsp.catalog import Catalog
from tensordbg.lsp.documents import Document, nodes_of
from tensordbg.lsp.expressions import expressions_at
from tensordbg.lsp.graphs import Node, shapes_text
from tensordbg.lsp.text import printable

MOST_IN_DOCUMENT, MOST_FOUND = 2000, 200
_KIND = types.SymbolKind.Operator


def detail(node: Node) -> str:
    return printable(f"{node.op} {shapes_text(node.outputs)}".strip())


def title(node: Node) -> str:
    return printable(node.name).strip() or "unnamed"


def document_symbols(document: Document, kind: types.SymbolKind) -> list[types.DocumentSymbol]:
    """The forward nodes that stand on its lines."""

    def symbols() -> Iterator[types.DocumentSymbol]:
        for _, spot in document.annotated():
            graph, locations = spot.graph, set(spot.locations)
            for node in graph.nodes(n for n in spot.numbers if graph.columns.site[n] in locations):
                if node.pass_ == "forward" and node.site and (where := document.range_of(graph, node.site)):
                    yield types.DocumentSymbol(title(node), kind, where, where, detail(node))

    return list(itertools.islice(symbols(), MOST_IN_DOCUMENT))


def flat(document: Document, symbol: types.DocumentSymbol) -> types.SymbolInformation:
    """The older form, which every client takes."""
    where = types.Location(document.uri, symbol.range)
    return types.SymbolInformation(where, symbol.name, symbol.kind, container_name=symbol.detail)


def search(catalog: Catalog, query: str) -> list[tuple[Node, types.Location]]:
    """Those whose names hold each word of the query. The shortest names come first, as the closest."""
    words = query.lower().split()
    matches = [
        (len(name), order, number)
        for order, graph in enumerate(catalog.graphs)
        for number, name in enumerate(map(str.lower, graph.columns.name))
        if all(map(name.__contains__, words))
    ]
    nodes = (
        Node(catalog.graphs[order], number) for _, order, number in (sorted(matches) if words else matches)
    )
    return list(itertools.islice(_located(catalog, nodes), MOST_FOUND))


def within(catalog: Catalog, document: Document, first: int, last: int) -> list[tuple[Node, types.Location]]:
    nodes = nodes_of(spot for _, spot in document.annotated(first, last))
    return list(itertools.islice(_located(catalog, nodes), MOST_IN_DOCUMENT))


def workspace_symbols(catalog: Catalog, query: str, kind: types.SymbolKind) -> list[types.WorkspaceSymbol]:
    return [
        types.WorkspaceSymbol(where, title(node), kind, container_name=detail(node))
        for node, where in (search(catalog, query) if query.strip() else ())
    ]


def prepare_flow(
    catalog: Catalog, document: Document, position: types.Position
) -> list[types.CallHierarchyItem]:
    return _items(catalog, [each.result for each in expressions_at(document, position)[:1]])


def incoming(catalog: Catalog, item: types.CallHierarchyItem) -> list[types.CallHierarchyIncomingCall]:
    node = _node_of(catalog, item)
    inputs = [each for each in (node.inputs if node else ()) if isinstance(each, Node)]
    return [types.CallHierarchyIncomingCall(each, [each.range]) for each in _items(catalog, inputs, item)]


def outgoing(catalog: Catalog, item: types.CallHierarchyItem) -> list[types.CallHierarchyOutgoingCall]:
    node = _node_of(catalog, item)
    recipients = _items(catalog, node.recipients if node else [], item)
    return [types.CallHierarchyOutgoingCall(each, [item.range]) for each in recipients]


def _located(catalog: Catalog, nodes: Iterable[Node]) -> Iterator[tuple[Node, types.Location]]:
    """Once, though several graphs may have it."""
    seen = set()
    for node in nodes:
        if where := catalog.locate(node):
            key = (node.name, where.uri, where.range.start.line, where.range.start.character)
            if key not in seen:
                seen.add(key)
                yield node, where


def _node_of(catalog: Catalog, item: types.CallHierarchyItem) -> Node | None:
    match item.data:
        case [str(graph), int(number)]:
            return catalog.node(graph, number)
    return None


def _items(
    catalog: Catalog, nodes: list[Node], origin: types.CallHierarchyItem | None = None
) -> list[types.CallHierarchyItem]:
    """An item needs a place. A node that has none is shown where we came from, and says so."""
    items = []
    for node in nodes[:MOST_IN_DOCUMENT]:
        own = catalog.locate(node)
        if where := own or (origin and types.Location(origin.uri, origin.range)):
            text, data = detail(node) + ("" if own else " (no source)"), [node.graph.id, node.number]
            items.append(
                types.CallHierarchyItem(
                    title(node), _KIND, where.uri, where.range, where.range, None, text, data
                )
            )
    return items

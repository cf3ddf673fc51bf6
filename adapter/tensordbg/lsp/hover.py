"""An expression's nodes, in Markdown."""

import functools
import time
from collections.abc import Sequence

from lsprotocol import types

from tensordbg.lsp.catalog import Catalog
from tensordbg.lsp.documents import Document
from tensordbg.lsp.expressions import Expression, expressions_at
from tensordbg.lsp.graphs import Node, shapes_text
from tensordbg.lsp.text import escaped, without_markup
from tensordbg.tensors.text import duration
from tensordbg.tensors.view import widest

_MOST_DESCRIBED, _MOST_LISTED, _MOST_SCRIPTS = 3, 8, 3


def hover(
    catalog: Catalog, document: Document, position: types.Position, is_markdown: bool
) -> types.Hover | None:
    expressions = expressions_at(document, position)
    by_script: dict[str, list[Expression]] = {}
    for each in expressions:
        known = by_script.setdefault(each.graph.header.script, [each])
        if each is not known[0] and each.graph.header.launch == known[0].graph.header.launch:
            known.append(each)
    parts = [
        _launch(catalog, found, 1 if index else _MOST_DESCRIBED)
        for index, found in enumerate(list(by_script.values())[:_MOST_SCRIPTS])
    ]
    content = types.MarkupContent(types.MarkupKind.Markdown, "\n\n---\n\n".join(parts))
    if not is_markdown:
        content = types.MarkupContent(types.MarkupKind.PlainText, without_markup(content.value))
    return types.Hover(content, expressions[0].range) if parts else None


def _launch(catalog: Catalog, expressions: list[Expression], most: int) -> str:
    graph, numbers = expressions[0].graph, expressions[0].numbers
    described = graph.nodes(numbers[: -most - 1 : -1])
    blocks = [_described(catalog, node, expressions[1:]) for node in described]
    if others := numbers[-most - 1 :: -1] if len(numbers) > most else []:
        blocks.append(f"Also {_listed(catalog, graph.nodes(others[:_MOST_LISTED]), len(others))}")
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(graph.header.launch))
    return "\n\n".join([*blocks, f"*{escaped(graph.header.script)}, {started}*"])


def _described(catalog: Catalog, node: Node, others: list[Expression]) -> str:
    """The same node of the launch's other graphs adds its shapes and its value."""
    namesakes = (twin for each in others for twin in each.graph.nodes(each.graph.by_name.get(node.name, ())))
    twins = [node, *(twin for twin in namesakes if _is_same(twin, node))]
    outputs = [functools.reduce(widest, slot) for slot in zip(*(twin.outputs for twin in twins), strict=True)]
    lines = [f"**{_link(catalog, node)}** {escaped(f'({node.op}) {shapes_text(outputs)}')}"]
    if value := max(filter(None, (twin.value for twin in twins)), default=None):
        lines += [f"- run {value.run}: {escaped(text)}" for text in value.summaries]
    if timed := max(filter(None, (twin.graph.kept.times.get(twin.number) for twin in twins)), default=None):
        lines.append(f"- took {escaped(duration(timed[1]))} in run {timed[0]}")
    related: dict[str, Sequence[Node | str]] = {
        "inputs": node.inputs,
        "recipients": node.recipients,
        "gradient nodes": node.gradients,
    }
    lines += [
        f"- {title}: {_listed(catalog, nodes, len(nodes))}" for title, nodes in related.items() if nodes
    ]
    return "\n".join(lines)


def _is_same(a: Node, b: Node) -> bool:
    """Files have other numbers in another graph."""
    is_alike = a.op == b.op and len(a.outputs) == len(b.outputs)
    return is_alike and a.site is not None and b.site is not None and a.site[1:] == b.site[1:]


def _listed(catalog: Catalog, nodes: Sequence[Node | str], count: int) -> str:
    shown = [
        escaped(each) if isinstance(each, str) else _link(catalog, each) for each in nodes[:_MOST_LISTED]
    ]
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


def _link(catalog: Catalog, node: Node) -> str:
    where, name = catalog.locate(node), escaped(node.name) or "unnamed"
    if where is None:
        return name
    target = where.uri.replace("(", "%28").replace(")", "%29").replace(" ", "%20")
    return f"[{name}]({target}#L{where.range.start.line + 1},{where.range.start.character + 1})"

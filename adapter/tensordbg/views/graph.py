"""The graph view: which boxes and arrows there are. The panel lays them out."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator

from tensordbg.commands.graph import RunGraph
from tensordbg.engine.sources import position_of
from tensordbg.engine.stop import Stop
from tensordbg.graph.node import Node
from tensordbg.graph.site import Span
from tensordbg.tensors.text import counted, visible
from tensordbg.tensors.view import Spec
from tensordbg.views import Json, folding
from tensordbg.views.folding import Box

_MOST_FOUND = 50
# From a node, by the tensor's slot, to another.
Arrow = tuple[Node, int, Node]


class GraphView:
    """For one stop and one choice of passes."""

    def __init__(self, stop: Stop, graph: RunGraph, hidden: Collection[str]) -> None:
        self._stop = stop
        self._graph = graph
        self.hidden = hidden
        finding = stop.finding
        self._path = [each.node for each in (finding.culprit, *finding.path)] if finding else []
        # The harm may have come in a later run.
        self._labels = graph.labels | {
            node: f"later/{node.name}" for node in self._path if node not in graph.labels
        }
        self._root = folding.fold(
            {n: label for n, label in self._labels.items() if n.origin.pass_ not in hidden}
        )
        self._boxes = {box.id: box for box in self._root.walk()}
        self._order = {box: position for position, box in enumerate(self._boxes.values())}
        self._leaves = {box.node: box for box in self._boxes.values() if box.node}
        self._arrows = [
            each for each in self._all_arrows() if each[0] in self._leaves and each[2] in self._leaves
        ]

    def draw(self, opened: list[str] | None = None, reveal: str = "") -> Json:
        """What is to be revealed is a box's id, or "current"."""
        stop, run = self._stop, self._graph.run
        is_open = folding.opened_at_first(self._root) if opened is None else set(opened)
        revealed = self._leaves.get(stop.cursor.node) if reveal == "current" else self._boxes.get(reveal)
        is_open |= {box.id for box in revealed.outwards() if box.children} if revealed else set()
        shown = {node: _outermost_folded(leaf, is_open) for node, leaf in self._leaves.items()}
        marked = {
            "current": [stop.cursor.node],
            "path": self._path,
            "culprit": self._path[:1],
            "breakpoint": self._breaking(),
        }
        marks = {name: {shown.get(node) for node in nodes} for name, nodes in marked.items()}
        return {
            "title": f"Run {run.number}: {visible(run.title)}, {counted(self._root.count, 'node')}",
            "notes": list(self._notes()),
            "opened": sorted(is_open),
            "revealed": revealed and revealed.id,
            "boxes": [self._describe(box, is_open, marks) for box in self._root.children],
            "arrows": self._merged(shown),
        }

    def search(self, text: str) -> Json:
        words = text.lower().split()
        found = [
            b for n, b in self._leaves.items() if all(w in f"{self._labels[n]} {n.op}".lower() for w in words)
        ]
        names = [{"id": box.id, "name": visible(self._labels[box.first_node])} for box in found[:_MOST_FOUND]]
        return {"found": names, "count": len(found)}

    def _notes(self) -> Iterator[str]:
        watch = self._stop.watch
        if watch.is_trail:
            yield "In eager code, a finding keeps only the nodes on its path."
        elif not (watch.program.outermost or self._stop.order or watch.is_replay):
            yield "Eager code has only the nodes that have run so far."

    def _describe(self, box: Box, opened: Collection[str], marks: dict[str, set[Box | None]]) -> Json:
        facts = {
            "id": box.id,
            "label": visible(box.label),
            "marks": [name for name in marks if box in marks[name]],
        }
        if not (node := box.node):
            inner = [self._describe(each, opened, marks) for each in box.children] if box.id in opened else []
            return facts | {"detail": counted(box.count, "node"), "children": inner}
        executions, site = self._graph.executions.get(node), node.site
        outputs = [each.spec for each in executions[-1].outputs] if executions else node.outputs
        return facts | {
            "op": node.op,
            "detail": "" if box.label.rpartition("/")[2].startswith(node.op) else visible(node.op),
            "name": node.name,
            "hasRun": bool(executions) or node in self._path,
            "outputs": [
                {"expression": f"`{node.name}:{n}`", "spec": str(spec)} for n, spec in enumerate(outputs)
            ],
            "site": site and _site(site.span),
        }

    def _breaking(self) -> list[Node]:
        watch = self._stop.watch
        armed = watch.engine.armed
        found = [node for node in self._leaves if any(p.matches(node) and not p.sink for p in armed.by_name)]
        results = armed.targets(watch.program).items() if armed.by_line else ()
        seen = ((each.node, watch.targets(each)) for each in watch.run.executions if armed.by_line)
        return found + [node for node, targets in (*results, *seen) if any(not p.sink for p, _ in targets)]

    def _all_arrows(self) -> Iterator[Arrow]:
        for node in self._graph.labels:
            yield from ((source, slot, node) for source, slot in node.inputs)
            for callee in node.callees:
                bound = zip(reversed(node.inputs), reversed(callee.arguments), strict=False)
                yield from ((source, slot, argument) for (source, slot), argument in bound)
                yield from ((source, slot, node) for source, slot in callee.results)
        # Only eager nodes have no edges of their own.
        for execution in (each for each in self._graph.run.executions if not each.node.inputs):
            for tensor in execution.inputs:
                if maker := tensor.producer:
                    slot = next((n for n, each in enumerate(maker.outputs) if each.name == tensor.name), -1)
                    yield maker.node, slot, execution.node

    def _merged(self, shown: dict[Node, Box]) -> list[Json]:
        tensors: dict[tuple[Box, Box], set[tuple[Node, int]]] = defaultdict(set)
        for source, slot, target in self._arrows:
            tensors[shown[source], shown[target]].add((source, slot))
        # Nearly every layer feeds the gradients. While those are folded, the last stands for all.
        for box in (
            each
            for each in self._root.children
            if each.first_node.origin.pass_ != "forward" and each.children
        ):
            sources = [a for a, b in tensors if b is box and a.first_node.origin.pass_ == "forward"]
            for earlier in sorted(sources, key=self._order.__getitem__)[:-1]:
                del tensors[earlier, box]
        on_path = list(itertools.pairwise(shown[node] for node in self._path if node in shown))
        return [
            {
                "from": a.id,
                "to": b.id,
                "label": self._arrow_label(tensors[a, b]),
                "isOnPath": (a, b) in on_path,
                "pointsBack": self._order[b] < self._order[a],
            }
            for a, b in dict.fromkeys([*tensors, *on_path])
            if a is not b
        ]

    def _arrow_label(self, tensors: Collection[tuple[Node, int]]) -> str:
        if len(tensors) != 1:
            return counted(len(tensors), "tensor") if tensors else ""
        [(node, slot)] = tensors
        executions = self._graph.executions.get(node)
        specs: list[Spec] = (
            [each.spec for each in executions[-1].outputs] if executions else list(node.outputs)
        )
        return str(specs[slot]) if 0 <= slot < len(specs) else ""


def _outermost_folded(leaf: Box, opened: Collection[str]) -> Box:
    return [box for box in leaf.outwards() if box is leaf or box.id not in opened][-1]


def _site(span: Span) -> Json:
    return position_of(span) | {"text": f"{os.path.basename(span.file)}:{span.line}"}

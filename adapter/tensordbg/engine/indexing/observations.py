"""Entering nodes in a table: those of a compiled graph, or those of an eager run as it goes."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from tensordbg.engine import lineage
from tensordbg.engine.indexing.table import MOST_NODES, Entry, Table, stem
from tensordbg.graph.node import Edge, Node, Origin
from tensordbg.graph.run import Execution, Run
from tensordbg.graph.site import Moment, NodeKey, Place, Role
from tensordbg.tensors.view import Spec

CallPath = tuple[NodeKey, ...]


class Observation:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._repeats: Counter[Hashable] = Counter()
        # The latest node, and the executions of lines that it is part of, outermost first.
        self._latest: Entry | None = None
        self._lines: list[tuple[int, tuple[int, int], Moment | None]] = []

    def entry_of(self, execution: Execution) -> Entry | None:
        raise NotImplementedError

    def finish(self) -> None:
        """The lines that were under way are over."""
        self._move_to(None, ())

    def _number(self, stack: Sequence[Place]) -> int:
        return self.table.stack(self.table.locate(place)[0] for place in stack)

    def _move_to(self, entry: Entry | None, stack: Sequence[Place]) -> None:
        """A line's result is its last node before one that is not part of it."""
        lines, shared = [(*self.table.locate(place), place.moment) for place in reversed(stack)], 0
        for new, old in zip(lines, self._lines, strict=False):
            shared += new[1:] == old[1:]
            # Another expression of the same line makes other calls.
            if new != old:
                break
        for _, line, _ in self._lines[shared:]:
            # A lambda shares its line with the call that it is handed to.
            if self._latest and all(line != outer[1] for outer in lines[:shared]):
                self.table.note_result(line, self._latest)
        self._latest, self._lines = entry, lines


class GraphObservation(Observation):
    """A body that is called from several places has entries for each."""

    def __init__(self, table: Table, callers: Sequence[Place], is_first: bool) -> None:
        """All but the first of a graph only find the entries, and add any that are missing."""
        super().__init__(table)
        self._callers = tuple(callers)
        self._is_first = is_first
        self._entries: dict[tuple[CallPath, NodeKey], Entry] = {}

    def add(self, nodes: Sequence[Node]) -> None:
        added: list[tuple[Entry, Node, CallPath]] = []
        # So that what a loop adds to a graph between its runs adds nothing here.
        self._repeats.clear()
        self._add(nodes, (), self._callers, added)
        self.finish()
        by_key = {node.key: entry for entry, node, _ in added}
        for entry, node, path in added:
            self.table.connect(entry, self._numbers(node.inputs, path))
            if forward := node.origin.forward:
                found = self._find(path, forward.key) or by_key.get(forward.key)
                entry.forward = found.number if found else entry.forward
            for callee in node.callees:
                inner = (*path, node.key)
                self.table.connect(entry, self._numbers(callee.results, inner))
                for argument, edge in zip(reversed(callee.arguments), reversed(node.inputs), strict=False):
                    if bound := self._find(inner, argument.key):
                        self.table.connect(bound, self._numbers([edge], path))

    def measure(self, shapes: Mapping[Node, Sequence[Spec]]) -> None:
        for node, outputs in shapes.items():
            if entry := self._find((), node.key):
                self.table.measure(entry, outputs)

    def entry_of(self, execution: Execution) -> Entry | None:
        entry = self._entries.get((lineage.call_path(execution)[::-1], execution.node.key))
        return entry if entry and entry.name == execution.node.name else None

    def _add(
        self,
        nodes: Sequence[Node],
        path: CallPath,
        outer: tuple[Place, ...],
        added: list[tuple[Entry, Node, CallPath]],
    ) -> None:
        for node in nodes:
            if len(self.table.entries) >= MOST_NODES:
                return
            own = _own_places(node.origin)
            stack = (*own, *outer)
            for callee in node.callees:
                self._add([*callee.arguments, *callee.nodes], (*path, node.key), stack, added)
            number = self._number(stack)
            kind = (number, node.op, stem(node.name))
            entry = self.table.add((kind, self._repeats[kind]), node, number, _site(node.origin, stack))
            self._entries[path, node.key] = entry
            self._repeats[kind] += 1
            added.append((entry, node, path))
            if self._is_first and entry.is_provisional:
                self.table.widen(entry, node.outputs)
            if self._is_first and (own or node.callees) and node.source != "argument":
                self._move_to(entry, stack)

    def _find(self, path: CallPath, key: NodeKey) -> Entry | None:
        """In the body, or in one of those around it."""
        found = (self._entries.get((path[:end], key)) for end in range(len(path), -1, -1))
        return next(filter(None, found), None)

    def _numbers(self, edges: Sequence[Edge], path: CallPath) -> list[int]:
        return [entry.number for edge in edges if (entry := self._find(path, edge.node.key))]


class RunObservation(Observation):
    """Names differ between eager runs, so a node is known by where it was made, and as which one there."""

    def __init__(self, table: Table, run: Run, is_whole: bool) -> None:
        """A run is not whole if it was first watched in the middle of a step."""
        super().__init__(table)
        self._run = run
        self._is_whole = is_whole
        self._count = 0
        self._known_before = len(table.entries)

    def catch_up(self) -> None:
        for execution in list(self._run.executions):
            if execution.index >= self._count:
                self._count = execution.index + 1
                if execution.node.round is not None and len(self.table.entries) < MOST_NODES:
                    self._add(execution)

    def entry_of(self, execution: Execution) -> Entry | None:
        return self._entry_at(execution.node.origin)

    def _entry_at(self, origin: Origin | None) -> Entry | None:
        table, entry = (origin and origin.indexed) or (None, None)
        return entry if table is self.table else None

    def _add(self, execution: Execution) -> None:
        node, table = execution.node, self.table
        stack = _own_places(node.origin)
        forward, number = self._entry_at(node.origin.forward), self._number(stack)
        kind = (number, forward.number, stem(node.op)) if forward else (number, stem(node.name))
        ordinal = self._repeats[node.round, kind]
        self._repeats[node.round, kind] += 1
        second = table.entries.get((kind, 1))
        is_in_doubt = (second and second.number < self._known_before) or (
            node.origin.pass_ == "backward" and not forward
        )
        if is_in_doubt and not self._is_whole:
            return
        entry = table.add((kind, ordinal), node, number, _site(node.origin, stack))
        node.origin.indexed = (table, entry)
        entry.forward = forward.number if forward else entry.forward
        table.widen(entry, node.outputs)
        makers = ((each, each.producer and self.entry_of(each.producer)) for each in execution.inputs)
        table.connect(entry, (maker.number if maker else f"{t.name} {t.spec}".strip() for t, maker in makers))
        if stack:
            self._move_to(entry, stack)


def _own_places(origin: Origin) -> tuple[Place, ...]:
    """Without a stand-in for the caller, and none for a derivative that is computed on its forward line."""
    if origin.forward and origin.site in origin.stack:
        return ()
    return tuple(
        p for p in origin.stack if p.role is not Role.LISTING and (p.moment or p.role is not Role.OUTSIDE)
    )


def _site(origin: Origin, stack: Sequence[Place]) -> Place | None:
    places = [*(_own_places(origin.forward) if origin.forward else ()), *stack]
    return next((place for place in places if place.is_shown), None)

"""The breakpoints that are set, the nodes that they stop at, and word of those that match none."""

import difflib
import re
import sys
import threading
from collections.abc import Callable, Iterable, Sequence

from tensordbg.engine.breakpoints import Breakpoint, DataBreakpoint, LineBreakpoint, NameBreakpoint
from tensordbg.engine.ports import Host
from tensordbg.engine.sources import source_of
from tensordbg.graph.node import Node, Program
from tensordbg.graph.site import Place

# A breakpoint, and for a line breakpoint the place in the node's stack that it is on.
Target = tuple[Breakpoint, Place | None]


class Armed:
    """Changed by the front end's thread, read by the script's: the lists are replaced, never edited."""

    def __init__(self, host: Host, changed: Callable[[], None]) -> None:
        self._host = host
        self._changed = changed
        self._lock = threading.RLock()
        self._groups: dict[str, list[Breakpoint]] = {}
        self._version = 0
        self.node_names: set[str] = set()
        self._ops: set[str] = set()
        self._names_reviewed = 0
        self.all: list[Breakpoint] = []
        self.by_line: list[LineBreakpoint] = []
        self.by_name: list[NameBreakpoint] = []
        self.by_data: list[DataBreakpoint] = []

    def replace(self, group: str, requested: Sequence[Breakpoint]) -> list[Breakpoint]:
        """Sets one file's, or one kind's, breakpoints. Those that stay keep their hit counts."""
        with self._lock:
            old = list(self._groups.get(group, []))
            kept = [old.pop(old.index(point)) if point in old else point for point in requested]
            for point, request in zip(kept, requested, strict=True):
                point.id = request.id
            self._groups[group] = kept
            self.all = [p for points in self._groups.values() for p in points if not p.problem]
            self.by_line = [p for p in self.all if isinstance(p, LineBreakpoint)]
            self.by_name = [p for p in self.all if isinstance(p, NameBreakpoint)]
            self.by_data = [p for p in self.all if isinstance(p, DataBreakpoint)]
            self._version += 1
            for point in kept:
                if isinstance(point, NameBreakpoint):
                    self._review(point)
        self._changed()
        return kept

    def clear(self) -> None:
        for group in [*self._groups, ""]:
            self.replace(group, [])

    def targets(self, program: Program) -> dict[Node, list[Target]]:
        """Of the line and name breakpoints; worked out again only when those have changed."""
        if program.targets_version != self._version:
            version, targets = self._version, dict[Node, list[Target]]()
            for body in program.bodies:
                for node, target in self._targets_in(body):
                    targets.setdefault(node, []).append(target)
                    self.confirm(target[0])
            program.targets, program.targets_version = targets, version
        return program.targets

    def note_node(self, name: str, op: str) -> None:
        self.node_names.add(name)
        self._ops.add(op)

    def note_python_function(self, name: str) -> None:
        for point in self.by_name:
            if point.pattern == name and not point.names_python_function:
                point.names_python_function = True
                self.confirm(point)
                self._changed()

    def confirm(self, point: Breakpoint) -> None:
        if not point.matched:
            point.matched, point.remark = True, ""
            self._host.breakpoint_changed(point)

    def review_names(self) -> None:
        """Tells each name breakpoint that has no node about the nodes that are known by now."""
        if self._names_reviewed != len(self.node_names):
            self._names_reviewed = len(self.node_names)
            for point in self.by_name:
                if self._review(point):
                    self._host.breakpoint_changed(point)
            self._changed()

    def report_unmatched(self) -> None:
        for point in self.by_name:
            self._review(point)
            if point.remark:
                self._host.say(f"The breakpoint {point} never stopped. {point.remark}")
        for line in self.by_line:
            if not line.matched and (line.is_node_only or line.was_passed_over):
                self._host.say(f"The breakpoint at {line} never stopped: no node from there ran.")

    def _targets_in(self, body: list[Node]) -> Iterable[tuple[Node, Target]]:
        for name in self.by_name:
            yield from ((node, (name, None)) for node in body if name.matches(node))
        on_line: dict[int, dict[Node, int]] = {}
        for position, node in enumerate(body if self.by_line else ()):
            for place in node.origin.stack:
                for line in (place.span.line, place.moment and place.moment.statement.line):
                    on_line.setdefault(line or 0, {})[node] = position
        for point in self.by_line:
            first_line = point.statement.span.line if point.statement else point.line
            candidates = on_line.get(first_line, {}) | on_line.get(point.line, {})
            yield from _results(point, sorted(candidates.items(), key=lambda entry: entry[1]))

    def _review(self, point: NameBreakpoint) -> bool:
        """Whether what can be said of the breakpoint has changed."""
        if point.matched:
            return False
        known = list(self._ops if point.is_by_op else self.node_names)
        before = point.remark
        point.names_python_function = self._is_python_function(point.pattern)
        point.matched = point.names_python_function or any(map(point.matches_text, known))
        point.remark = "" if point.matched or not known else _no_match(point, known)
        return point.matched or point.remark != before

    def _is_python_function(self, name: str) -> bool:
        paths = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
        return name.isidentifier() and any(
            name in source_of(path).function_names
            for path in paths
            if isinstance(path, str) and self._host.is_project_file(path)
        )


def _results(point: LineBreakpoint, candidates: list[tuple[Node, int]]) -> Iterable[tuple[Node, Target]]:
    """The last node of each execution of the breakpoint's line."""
    last: dict[object, tuple[Node, Target]] = {}
    stretch = previous = -2
    for node, position in candidates:
        place = point.place_in(node.origin.stack)
        if place and node.source != "argument":
            # A library's statements are not followed, so there a stretch of nodes is one execution.
            stretch, previous = stretch if position == previous + 1 else position, position
            last[point.occasion(node.origin.stack, place) if place.moment else stretch] = (
                node,
                (point, place),
            )
    return last.values()


def near_names(wanted: str, known: Iterable[str]) -> str:
    """A sentence that suggests some, or nothing."""
    wanted = re.sub(r"[*?]", "", wanted).lower()
    spelled = {name.lower(): name for name in known}
    near = difflib.get_close_matches(wanted, spelled, n=3)
    near += sorted((name for name in spelled if wanted in name and name not in near), key=len)
    return f" Did you mean {', '.join(spelled[name] for name in near[:3])}?" if near else ""


def _no_match(point: NameBreakpoint, known: list[str]) -> str:
    what = "has the op" if point.is_by_op else "is named"
    return f"No node so far {what} {point.wanted!r}.{near_names(point.wanted, known)}"

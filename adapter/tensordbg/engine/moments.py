"""Following the user's frames from node to node, to learn what each statement read and assigned.

Nothing is traced. A frame's names are read when a statement makes its first node, and what the
statement assigned is read when the next one does, or when the frame is found to have returned.
"""

import collections
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType

from tensordbg.engine import snapshots
from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.members import UNKNOWN, stored_value
from tensordbg.engine.positions import Position, Positions
from tensordbg.engine.snapshots import UNKEPT, Missing
from tensordbg.engine.sources import Statement
from tensordbg.graph.node import Symbol
from tensordbg.graph.site import Invocation, Moment, Span, is_expression

FrameId = tuple[int, int]


def frame_id(frame: FrameType) -> FrameId:
    return id(frame), id(frame.f_code)


@dataclass(eq=False, slots=True)
class _Followed:
    invocation: Invocation
    # For a block that a framework made into a function: the frame that the block belongs to.
    outer: "_Followed | None"
    frame: FrameType | None
    # Of the latest node.
    moment: Moment | None = None
    statement: Statement | None = None
    callee: FrameType | None = None
    instruction: int = -1
    # The identities of what the names of its loop held.
    pass_through_loop: tuple[int, ...] = ()
    # Of a comprehension or a lambda: its names' values, and those as they are kept.
    item_values: dict[str, object] | None = None
    item: dict[str, object] | None = None


class Moments:
    """One thread's frames that have made nodes and were running when last seen."""

    def __init__(self, positions: Positions, frameworks: Frameworks) -> None:
        self._positions = positions
        self._frameworks = frameworks
        self._followed: dict[FrameId, _Followed] = {}
        self.holds_frames = False

    def current(self, frame: FrameType, callee: FrameType | None, position: Position) -> Moment | None:
        statement = position.statement
        if statement is None:
            return None
        followed = self._follow(frame, statement)
        if not self._is_same_execution(followed, frame, callee, position):
            names = self._snapshot(followed, statement)
            self._complete(followed, names, statement)
            if followed.outer:
                self._complete(followed.outer, names, statement, from_block=True)
            if is_expression(frame.f_code.co_name) or _is_inlined(statement, position.place.span):
                # They change within the statement, so each node has its own.
                names |= dict.fromkeys(statement.item_names & names.keys(), Missing())
            followed.moment = Moment(statement.span, followed.invocation, names)
            followed.statement, followed.item_values = statement, None
            followed.invocation.moments.append(followed.moment)
        followed.callee, followed.instruction = callee, frame.f_lasti
        if statement.loop and self._positions.is_direct_call(callee):
            followed.pass_through_loop = _loop_state(frame, statement)
        return followed.moment

    def item(self, frame: FrameType, position: Position) -> dict[str, object] | None:
        """For the frame's current node, as `Place.item` has it."""
        statement = position.statement
        if not statement or not statement.item_names:
            return None
        if not is_expression(frame.f_code.co_name) and not _is_inlined(statement, position.place.span):
            return None
        followed, names = self._followed[frame_id(frame)], frame.f_locals
        values = {name: names[name] for name in statement.item_names if name in names}
        old = followed.item_values
        if old is None or old.keys() != values.keys() or any(old[n] is not values[n] for n in values):
            followed.item_values, followed.item = values, snapshots.freeze(values, self._frameworks)
        return followed.item

    def complete(self, frame: FrameType) -> None:
        """If the frame has left the statement of its latest node, reads what that assigned."""
        followed, now = self._followed.get(frame_id(frame)), self._positions.of(frame).statement
        if followed and followed.moment and now is not followed.statement:
            self._complete(followed, self._snapshot(followed), now)

    def close_returned(self, running: set[FrameId]) -> None:
        for key in [key for key in self._followed if key not in running]:
            followed = self._followed.pop(key)
            if followed.frame:
                self._complete(followed, self._snapshot(followed), None)
            if not followed.outer:
                followed.invocation.running = None

    def release(self, runs_graph: bool) -> None:
        """Lets go of the frames that are still running, so that they die when they return."""
        for followed in self._followed.values():
            if followed.frame and followed.moment:
                now = self._positions.of(followed.frame).statement
                if now is followed.statement:
                    followed.moment.runs_graph = runs_graph
                else:
                    self._complete(followed, self._snapshot(followed), now)
            followed.frame = followed.callee = followed.moment = followed.item_values = None
        self.holds_frames = False

    def forget(self) -> None:
        self._followed.clear()
        self.holds_frames = False

    def _follow(self, frame: FrameType, statement: Statement) -> _Followed:
        self.holds_frames = True
        followed = self._followed.get(frame_id(frame))
        if followed is None:
            outer = self._outer(frame, statement)
            scope, code = statement.scope, frame.f_code
            span, names = scope.span, scope.names if scope.parent else frozenset()
            if is_expression(frame.f_code.co_name):
                span, names = statement.span, frozenset(code.co_varnames)
            own = Invocation(span, frame.f_globals, names, frame_id(frame))
            followed = _Followed(outer.invocation if outer else own, outer, frame)
            self._followed[frame_id(frame)] = followed
        followed.frame = frame
        return followed

    def _outer(self, frame: FrameType, statement: Statement) -> _Followed | None:
        if not self._positions.is_helper(frame.f_code):
            return None
        outer = frame.f_back
        while outer and outer.f_code.co_filename != frame.f_code.co_filename:
            outer = outer.f_back
        return self._follow(outer, statement) if outer else None

    def _is_same_execution(
        self, followed: _Followed, frame: FrameType, callee: FrameType | None, position: Position
    ) -> bool:
        statement = position.statement
        if not followed.moment or statement is None or followed.statement is not statement:
            return False

        def is_same_call() -> bool:
            if self._positions.is_direct_call(callee):
                return followed.pass_through_loop == _loop_state(frame, statement)
            return callee is followed.callee

        return goes_on(position, followed.instruction, frame, is_same_call)

    def _snapshot(self, followed: _Followed, statement: Statement | None = None) -> dict[str, object]:
        """A function's locals, and the globals and members that matter to the statement."""
        frame, current = followed.frame, statement or followed.statement
        if frame is None or current is None:
            return {}
        local: dict[str, object] = {}
        for each in reversed(list(_with_outer(followed))):
            local |= each.f_locals
        visible = collections.ChainMap(local, frame.f_globals)
        paths = dict(current.scope.members)
        for mentioned in filter(None, (followed.statement, statement)):
            paths |= mentioned.paths
        found = {
            path: stored_value(part, visible, self._frameworks.member)
            for path, part in paths.items()
            if path not in local
        }
        known = {path: value for path, value in found.items() if value is not UNKNOWN}
        local.pop("__builtins__", None)
        frozen = snapshots.freeze(local | known, self._frameworks)
        if frame.f_locals is not frame.f_globals:
            return {name: value for name, value in frozen.items() if name in local or value is not UNKEPT}
        # A module's other names stay readable, and should read as they are now.
        return {
            name: value
            for name, value in frozen.items()
            if snapshots.holds_tensor(value) or (statement and statement.depends_on(name))
        }

    def _complete(
        self,
        followed: _Followed,
        names: dict[str, object],
        following: Statement | None,
        from_block: bool = False,
    ) -> None:
        """Reads what a statement assigned from names seen later, unless they may have changed."""
        moment, statement, frame = followed.moment, followed.statement, followed.frame
        followed.moment = None
        if not moment or not statement or not frame or is_expression(frame.f_code.co_name):
            return
        for name in statement.assigns & names.keys():
            value = names[name]
            is_own_result = name == statement.single_target and _was_made_in(moment, value)
            # The framework rebinds the names that a block shares with its function.
            is_shared = from_block or (not following and followed.outer and name in frame.f_code.co_freevars)
            is_intact = not is_shared and not _may_be_rebound(name, statement, following)
            if statement.is_header and (name in statement.reads or not is_intact):
                continue
            moment.assigned.setdefault(name, value if is_own_result or is_intact else Missing())
        for name in (statement.paths.keys() & names.keys() & moment.before.keys()) - statement.assigns:
            # A container that the statement has changed in place, as `optimizer.update(model, ...)` does.
            new = snapshots.symbols(names[name]) - snapshots.symbols(moment.before[name])
            if new and all(symbol.node in moment.made for symbol in new):
                moment.assigned.setdefault(name, names[name])


def goes_on(position: Position, earlier: int, frame: FrameType, is_same_call: Callable[[], bool]) -> bool:
    """Whether a frame that is at the same statement as at an earlier instruction has stayed in it."""
    statement = position.statement
    if not (statement and statement.loop) or frame.f_lasti > earlier:
        return True
    return (frame.f_lasti == earlier and is_same_call()) or statement.is_in_comprehension(position.place.span)


def _is_inlined(statement: Statement, span: Span) -> bool:
    """From Python 3.12, most comprehensions run in their function's frame."""
    return sys.version_info >= (3, 12) and statement.is_in_comprehension(span)


def _loop_state(frame: FrameType, statement: Statement) -> tuple[int, ...]:
    return tuple(map(id, map(frame.f_locals.get, statement.loop_names)))


def _with_outer(followed: _Followed | None) -> Iterator[FrameType]:
    while followed and followed.frame:
        yield followed.frame
        followed = followed.outer


def _was_made_in(moment: Moment, value: object) -> bool:
    return isinstance(value, Symbol) and value.node in moment.made


def _may_be_rebound(name: str, statement: Statement, following: Statement | None) -> bool:
    """Whether another assignment to the name lies on a way from one statement to the next."""
    start = _end_of(statement)
    end = _start_of(following.span) if following else (statement.scope.span.end_line + 1, 0)
    ranges = [(start, end)]
    if statement.loop and following and end < start:
        loop = statement.loop
        ranges = [(start, (loop.end_line, loop.end_column)), (_start_of(loop), end)]
    return any(
        name in other.assigns and any(a <= _start_of(other.span) and _end_of(other) <= b for a, b in ranges)
        for other in statement.scope.statements
    )


def _start_of(span: Span) -> tuple[int, int]:
    return span.line, span.column


def _end_of(statement: Statement) -> tuple[int, int]:
    """With its blocks."""
    return statement.node.end_lineno or 0, statement.node.end_col_offset or 0

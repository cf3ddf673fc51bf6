"""Finding out which eager op was a line's result.

Whether an op is the last of its line is known only afterwards. So while a breakpoint or a step waits
for a result, a profile function watches for the end of the line's outermost call. That is still
before anything uses the result.
"""

import ast
import builtins
import dis
import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING

from tensordbg.engine import snapshots
from tensordbg.engine.breakpoints import LineBreakpoint
from tensordbg.engine.origins import Capture
from tensordbg.engine.sources import OPERATIONS, Statement, span_of, statement_of
from tensordbg.engine.stepping import line_of
from tensordbg.graph.node import Node
from tensordbg.graph.run import Execution
from tensordbg.graph.site import Place, Span

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

# Methods that take a result out of the framework, or put it away.
_CONSUMERS = frozenset({"numpy", "item", "tolist", "append", "format"})


@dataclass(eq=False, slots=True)
class Waiting:
    """A line whose latest op may turn out to be its result."""

    execution: Execution
    place: Place
    # None for a step.
    point: LineBreakpoint | None
    frame: FrameType | None
    # None if C code lies between: that may run more ops yet, and its return gives no event with the result.
    callee: FrameType | None
    instruction: int
    # The frame is at the last expression that can run an op, or at the one of an inline breakpoint.
    is_at_result: bool

    def is_complete(self, returning: FrameType | None = None) -> bool:
        frame, moment = self.frame, self.place.moment
        if frame is None or moment is None:
            return False
        if returning is not None and returning is self.callee:
            return self.is_at_result
        if frame.f_lasti == self.instruction:
            return returning is frame
        has_left = not moment.statement.line <= frame.f_lineno <= moment.statement.end_line
        is_past_result = self.is_at_result and self.callee is None
        return returning is frame or has_left or is_past_result or frame.f_lasti < self.instruction

    def goes_on_with(self, node: Node) -> bool:
        """Whether the node belongs to this line, or to a call that it made."""
        if self.point:
            return is_on(node, self.point, self.execution.node, self.place)
        if self.frame:
            return any(place.moment is self.place.moment for place in node.origin.stack)
        return line_of(node) == line_of(self.execution.node)


class Results:
    """The lines that one thread is waiting for."""

    def __init__(self, engine: "Engine", deliver: Callable[[list[Waiting]], None]) -> None:
        self._engine = engine
        self._deliver = deliver
        self._waiting: list[Waiting] = []
        self._is_profiling = False
        # By replica, while its thread waits for its turn. None has the lines that called them all.
        self._suspended: dict[int | None, list[Waiting]] = {}

    def wait_for(
        self, execution: Execution, lines: Iterable[tuple[LineBreakpoint | None, Place]], capture: Capture
    ) -> None:
        waiting = []
        for point, place in lines:
            frame, callee = capture.frames.get(place.moment, (None, None))  # type: ignore[arg-type]
            if self._engine.positions.is_direct_call(callee) or _is_builtin_call(place.span):
                callee = None
            result = _result_span(place.span, tuple(point.operations) if point else ())
            instruction = frame.f_lasti if frame else 0
            is_at_result = place.span in (point and point.operation, result)
            waiting.append(Waiting(execution, place, point, frame, callee, instruction, is_at_result))
        self._set(waiting)

    def deliver(self, is_over: Callable[[Waiting], bool]) -> None:
        done = list(filter(is_over, self._waiting))
        if done:
            self.abandon(done.__contains__)
            for frame in (each.frame for each in done if each.frame):
                self._engine.origins.moments.complete(frame)
            self._deliver(done)

    def abandon(self, is_abandoned: Callable[[Waiting], bool] = bool) -> None:
        self._set([each for each in self._waiting if not is_abandoned(each)])

    def suspend(self) -> None:
        """Another thread is to go on with the run."""
        for each in self._waiting:
            invocation = each.place.moment.invocation if each.place.moment else None
            self._suspended.setdefault(invocation.replica if invocation else None, []).append(each)
        self._set([])

    def resume(self, replica: int | None) -> None:
        self._set(self._suspended.pop(replica, []) + self._suspended.pop(None, []))

    def _set(self, waiting: list[Waiting]) -> None:
        # Another profiler could not be put back if it is written in C; the next op then ends the wait.
        if waiting and not self._is_profiling and sys.getprofile() is None:
            self._is_profiling = True
            sys.setprofile(self._profile)
        elif self._is_profiling and not waiting:
            self._is_profiling = False
            sys.setprofile(None)
        self._waiting = waiting

    def _profile(self, frame: FrameType, event: str, result: object) -> None:
        for each in self._waiting:
            # Nearly every event is deep inside the call, and has to cost little.
            is_near = each.frame and (
                each.frame.f_lasti != each.instruction or frame in (each.frame, each.callee)
            )
            if is_near and not self._engine.thread.is_looking:
                return self._engine.stop_guard.call(self._check, frame if event == "return" else None, result)

    def _check(self, returning: FrameType | None, result: object) -> None:
        done = [each for each in self._waiting if each.is_complete(returning)]
        if returning and done and _is_raising(returning):
            return self.abandon(done.__contains__)
        for each in done:
            if returning and each.callee is returning:
                self._note_assignment(each.place, result)
        self.deliver(done.__contains__)

    def _note_assignment(self, place: Place, result: object) -> None:
        """The name on the left is not bound yet, but its value is known."""
        statement = statement_of(place.span)
        if place.moment and statement and any(statement.targets):
            node = statement.node
            value = node if isinstance(node, ast.AugAssign) else getattr(node, "value", node)
            if span_of(place.span.file, value) == place.span:
                place.moment.assigned |= snapshots.freeze(
                    _unpacked(statement, result), self._engine.frameworks
                )


def is_on(node: Node, point: LineBreakpoint, earlier: Node, place: Place) -> bool:
    """Whether the node is part of the same execution of the breakpoint's line as the earlier one."""
    stack = node.origin.stack
    same = (each for each in stack if each.moment is place.moment)
    other = point.place_in(stack) if point.operation else next(same, None)
    return other is not None and point.occasion(stack, other) == point.occasion(earlier.origin.stack, place)


def _is_raising(frame: FrameType) -> bool:
    return not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RETURN", "YIELD"))


def _unpacked(statement: Statement, result: object) -> dict[str, object]:
    if statement.single_target:
        return {statement.single_target: result}
    if not isinstance(result, tuple | list) or len(result) != len(statement.targets):
        return {}
    return {name: value for name, value in zip(statement.targets, result, strict=True) if name}


@functools.cache
def _result_span(span: Span, among: tuple[Span, ...]) -> Span | None:
    """The last expression of a statement that can run an op: in `print(x * 2)`, the product."""
    statement = statement_of(span)
    parts = (part for part in statement.parts if isinstance(part, OPERATIONS)) if statement else ()
    spans = [span_of(span.file, part) for part in parts if not _only_consumes(part)]
    return next((each for each in reversed(spans) if each in among or not among), None)


@functools.cache
def _is_builtin_call(span: Span) -> bool:
    """Such as `sum(parts)`, whose additions return before it does."""
    statement = statement_of(span)
    calls = (part for part in (statement.parts if statement else ()) if isinstance(part, ast.Call))
    return any(
        span_of(span.file, call) == span and hasattr(builtins, getattr(call.func, "id", "")) for call in calls
    )


def _only_consumes(part: ast.AST) -> bool:
    match part:
        case ast.Call(func=ast.Name(name)):
            return hasattr(builtins, name) and name not in ("abs", "sum", "pow")
        case ast.Call(func=ast.Attribute(attr=name)):
            return name in _CONSUMERS
    return isinstance(getattr(part, "ctx", None), ast.Store)

"""Eager code as runs of nodes: naming its ops, and finding out which one was a line's result.

Whether an op is the last of its line is known only afterwards. So while a breakpoint or a step waits
for a result, a profile function watches for the end of the line's outermost call. That is still
before anything uses the result.
"""

import ast
import builtins
import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any

from tensordbg.engine import naming, snapshots
from tensordbg.engine.armed import Target
from tensordbg.engine.assignments import assignment_of
from tensordbg.engine.breakpoints import LineBreakpoint
from tensordbg.engine.origins import Capture
from tensordbg.engine.sources import OPERATIONS, Statement, span_of, statement_of
from tensordbg.engine.stepping import line_of
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node, Origin, Program
from tensordbg.graph.run import Activation, Execution, Run, Tensor
from tensordbg.graph.site import Moment, Place, Role, Span
from tensordbg.tensors.view import Spec

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

MOST_NODES = 50_000
# Methods that take a result out of the framework, or put it away.
_CONSUMERS = frozenset({"numpy", "item", "tolist", "append", "format"})


@dataclass(frozen=True, slots=True)
class Attempt:
    node: Node
    capture: Capture


@dataclass(eq=False, slots=True)
class _Waiting:
    """A line whose latest op may turn out to be its result."""

    execution: Execution
    place: Place
    # None for a step.
    point: LineBreakpoint | None
    frame: FrameType | None
    callee: FrameType | None
    instruction: int


class EagerWatch(Watch):
    def __init__(self, engine: "Engine", number: int) -> None:
        super().__init__(engine, Run(number, "eager code"), Program("eager code", []))
        self._graph = engine.new_graph_number()
        self.activation = Activation(self._graph)
        self._repeats = naming.Repeats()
        # For the nodes of a compiled function that runs eagerly, the places that are within it.
        self._graph_places: dict[Node, tuple[Place, ...]] = {}
        self._has_failed = False
        self._tensors: dict[int, Tensor] = {}
        self._capture = Capture()
        self._waiting: list[_Waiting] = []
        self._other_profiler: Any = None
        # The runtime's own, for as long as the run lasts.
        self.notes: dict[object, Any] = {}

    def begin(
        self, op: str, given_name: str | None = None, capture: Capture | None = None, scope: str = ""
    ) -> Attempt:
        """Call just before an op runs. An attempt that comes to nothing needs no further call."""
        thread = self.engine.thread
        capture = capture or self.engine.origins.capture()
        name = self._name(op, given_name, capture, scope)
        node = Node(Origin((self._graph, name), op, tuple(capture.stack), thread.pass_, thread.forward))
        if capture.graph_depth:
            self._graph_places[node] = node.origin.stack[: capture.graph_depth]
            self.engine.note_graph_code(self._graph_places[node], [node.key])
        self._deliver([each for each in self._waiting if not _goes_on(each, node)])
        return Attempt(node, capture)

    @contextlib.contextmanager
    def in_call(self) -> Iterator[None]:
        """For a graph that the framework runs op by op. Its symbols have other values in each such call."""
        outer, self.activation = self.activation, Activation(object(), self.activation)
        try:
            yield
            self.engine.stop_guard.call(self.settle)
        finally:
            self.activation = outer

    def has_line_breakpoint(self, attempt: Attempt) -> bool:
        return bool(self._lines(attempt.node))

    def tensor(self, name: str, spec: Spec, value: object) -> Tensor:
        """An op's input, which goes by `name` unless a node of this run made it."""
        known = self._tensors.get(id(value))
        return known if known and known.value is value else Tensor(name, spec, value)

    def finish(
        self,
        attempt: Attempt,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        written: Sequence[object] = (),
    ) -> None:
        """Gives the outputs their names."""
        node = self._admit(attempt.node)
        node.outputs = tuple(tensor.spec for tensor in outputs)
        for slot, tensor in enumerate(outputs):
            tensor.name = f"{node.name}:{slot}"
            self._tensors[id(tensor.value)] = tensor
        self._capture = attempt.capture
        self.report(node, self.activation, inputs, outputs, written)

    def fail(self, attempt: Attempt, inputs: Sequence[Tensor]) -> Execution:
        self._set_waiting([])
        self._has_failed = True
        through = (each.producer.inputs[:1] for each in inputs if each.producer)
        for tensor in [*inputs, *itertools.chain(*through)]:
            if not tensor.producer:
                self._trace_to_assignment(tensor, attempt.capture)
        return self.record_failure(self._admit(attempt.node), self.activation, inputs)

    def stand_in(self, tensor: Tensor, op: str, place: Place) -> None:
        """For the node that made a failed op's input, which ran unseen."""
        self.record(Node(Origin((self._graph, tensor.name), op, (place,))), self.activation, (), [tensor])

    def close(self) -> None:
        self._deliver(self._waiting)

    def release(self) -> None:
        """An exception that may yet stop the script needs its run's values."""
        if not self._has_failed:
            self.retention.release()
        self.notes.clear()

    def settle(self) -> None:
        """Stops for each line that is over, before something else can stop."""
        self._deliver([each for each in self._waiting if not each.frame or self._is_complete(each, None)])

    def interrupt(self) -> None:
        """A compiled run is starting, so no line that is still under way has had its result."""
        self._set_waiting([each for each in self._waiting if not each.frame or self._is_complete(each, None)])

    def nodes(self) -> list[Node]:
        return [execution.node for execution in self.run.executions]

    def targets(self, execution: Execution) -> list[Target]:
        position = execution.index - self.run.executions[0].index + 1
        following = self.run.executions[position].node if position < len(self.run.executions) else None
        results: list[Target] = [
            (point, place)
            for point, place in self._lines(execution.node)
            if not (following and _is_on(following, point, place))
        ]
        return self._immediate_targets(execution) + results

    def _immediate_targets(self, execution: Execution) -> list[Target]:
        named: list[Target] = [(p, None) for p in self.engine.armed.by_name if p.matches(execution.node)]
        return named + self._data_targets(execution)

    def _lines(self, node: Node) -> list[tuple[LineBreakpoint, Place]]:
        stack = node.origin.stack
        declared = tuple(place for place in stack if place.role in (Role.DECLARATION, Role.SHADOWED))
        graph_code = self._graph_places.get(node, declared)
        return [
            (point, place)
            for point in self.engine.armed.by_line
            if (place := point.place_in(stack if point.is_node_only else graph_code))
            and (point.needs_eager_nodes or graph_code is not declared)
        ]

    def _trace_to_assignment(self, tensor: Tensor, capture: Capture) -> None:
        """The node that made the tensor ran unseen, so the line that assigned it stands in."""
        frameworks = self.engine.frameworks
        wanted = frameworks.identity(tensor.value)
        statements = (
            (frame, statement_of(moment.statement)) for moment, (frame, _) in capture.frames.items()
        )
        frames = [(frame, statement) for frame, statement in statements if statement]
        if tensor.value is not None and (
            found := assignment_of(lambda v: frameworks.identity(v) == wanted, frames)
        ):
            tensor.name, place = found
            self.stand_in(tensor, "assigned", place)

    def _consider(self, execution: Execution) -> None:
        origin = execution.node.origin
        if origin.forward and origin.site in origin.stack:
            # Part of a derivative that is computed on the forward line. It is not that line's result.
            self._arrive(execution, self._immediate_targets(execution), ends_line=False)
            return
        self._set_waiting([])
        self._arrive(execution, self._immediate_targets(execution), ends_line=False)
        lines: list[tuple[LineBreakpoint | None, Place]] = list(self._lines(execution.node))
        step, site = self.engine.thread.step, execution.node.site
        if step and site and step.motion == "over" and step.ends_at(execution, ends_line=True):
            lines.append((None, site))
        waiting = []
        for point, place in lines:
            frame, callee = self._capture.frames.get(place.moment, (None, None))  # type: ignore[arg-type]
            waiting.append(_Waiting(execution, place, point, frame, callee, frame.f_lasti if frame else 0))
        self._capture = Capture()
        self._set_waiting(waiting)

    def _set_waiting(self, waiting: list[_Waiting]) -> None:
        if waiting and not self._waiting:
            self._other_profiler = sys.getprofile()
            # A profiler written in C could not be put back; the next op then ends the wait.
            if self._other_profiler is None:
                sys.setprofile(self._profile)
        elif self._waiting and not waiting and self._other_profiler is None:
            sys.setprofile(None)
        self._waiting = waiting

    def _profile(self, frame: FrameType, event: str, result: object) -> None:
        if not self.engine.thread.is_looking:
            self.engine.stop_guard.call(self._check_for_results, frame, event, result)

    def _check_for_results(self, frame: FrameType, event: str, result: object) -> None:
        returning = frame if event == "return" else None
        done = [each for each in self._waiting if self._is_complete(each, returning)]
        if not done:
            return
        if returning and not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RETURN", "YIELD")):
            # An exception is on its way out, so these lines have no result.
            self._set_waiting([each for each in self._waiting if each not in done])
            return
        for each in done:
            if each.callee is returning:
                self._note_assignment(each.place, result)
        self._deliver(done)

    def _is_complete(self, waiting: _Waiting, returning: FrameType | None) -> bool:
        frame, moment = waiting.frame, waiting.place.moment
        if frame is None or moment is None:
            return False
        is_result = waiting.place.span in (waiting.point and waiting.point.operation, _result_span(waiting))
        if self.engine.positions.is_direct_call(waiting.callee) or _is_builtin_call(waiting.place.span):
            # C code may run more ops yet, and its return gives no event with the result.
            if is_result and frame.f_lasti != waiting.instruction:
                return True
        elif returning is not None and returning is waiting.callee:
            return is_result
        has_left = not moment.statement.line <= frame.f_lineno <= moment.statement.end_line
        return returning is frame or has_left or frame.f_lasti < waiting.instruction

    def _note_assignment(self, place: Place, result: object) -> None:
        """The name on the left is not bound yet, but its value is known."""
        statement = statement_of(place.span)
        if place.moment and statement and any(statement.targets):
            node = statement.node
            value = node if isinstance(node, ast.AugAssign) else getattr(node, "value", node)
            if span_of(place.span.file, value) == place.span:
                assigned = _unpacked(statement, result)
                place.moment.assigned |= snapshots.freeze(assigned, self.engine.frameworks)

    def _deliver(self, done: list[_Waiting]) -> None:
        if not done:
            return
        self._set_waiting([each for each in self._waiting if each not in done])
        execution = done[0].execution
        execution.node.ends_line |= any(
            each.place is execution.node.site and not (each.point and each.point.operation) for each in done
        )
        for frame in (each.frame for each in done if each.frame):
            self.engine.origins.moments.complete(frame)
        armed = self.engine.armed.by_line
        hits = self._fired(
            execution, [(each.point, each.place) for each in done if each.point and each.point in armed]
        )
        step = self.engine.thread.step
        ends_step = step and step.motion == "over" and step.ends_at(execution, ends_line=True)
        is_shown_already = step and step.start is execution
        if (hits and not is_shown_already) or (ends_step and any(not each.point for each in done)):
            self.engine.stop_at(self, execution, hits)

    def _name(self, op: str, given_name: str | None, capture: Capture, scope: str) -> str:
        thread = self.engine.thread
        if thread.pass_ == "forward" and not scope:
            site = next((place for place in capture.stack if place.role is Role.USER), None)
            if given_name and site and _is_spelled_out(given_name, site):
                return given_name
            scope = "/".join(reversed(capture.labels)) or naming.function_scope(capture.stack)
        return naming.node_name(op, scope, thread.pass_, thread.forward)

    def _admit(self, node: Node) -> Node:
        node.origin.key = (self._graph, self._repeats.unique(node.name))
        self.engine.armed.note_node(node.name, node.op)
        if self.run.executions:
            previous = self.run.executions[-1].node
            previous.ends_line = line_of(previous) not in (None, line_of(node))
        return node


def _unpacked(statement: Statement, result: object) -> dict[str, object]:
    if statement.single_target:
        return {statement.single_target: result}
    if not isinstance(result, tuple | list) or len(result) != len(statement.targets):
        return {}
    return {name: value for name, value in zip(statement.targets, result, strict=True) if name}


def _is_spelled_out(name: str, site: Place) -> bool:
    """Tells a name that the user gave from the default that the framework passes along."""
    statement = statement_of(site.span)
    return statement is not None and any(getattr(part, "value", None) == name for part in statement.parts)


def _is_on(node: Node, point: LineBreakpoint, place: Place) -> bool:
    other = point.place_in(node.origin.stack)
    return other is not None and other.moment is place.moment


def _goes_on(waiting: _Waiting, node: Node) -> bool:
    """Whether the node belongs to the line that is being waited for, or to a call that it made."""
    if waiting.point and waiting.point.operation:
        return _is_on(node, waiting.point, waiting.place)
    moment: Moment | None = waiting.place.moment
    if waiting.point or waiting.frame:
        return any(place.moment is moment for place in node.origin.stack)
    return line_of(node) == line_of(waiting.execution.node)


def _result_span(waiting: _Waiting) -> Span | None:
    """The last expression on the line that can run an op: in `print(x * 2)`, the product."""
    statement = statement_of(waiting.place.span)
    if statement is None:
        return None
    spans = [
        span_of(statement.span.file, part)
        for part in statement.parts
        if isinstance(part, OPERATIONS) and not _only_consumes(part)
    ]
    if waiting.point and waiting.point.operations:
        spans = [span for span in spans if span in waiting.point.operations]
    return spans[-1] if spans else None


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

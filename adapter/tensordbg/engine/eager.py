"""Eager code as runs of nodes, which are named and recorded as they come."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensordbg.engine import board, naming
from tensordbg.engine.armed import Target
from tensordbg.engine.assignments import assignment_of
from tensordbg.engine.breakpoints import LineBreakpoint
from tensordbg.engine.origins import Capture
from tensordbg.engine.results import Results, Waiting, is_on
from tensordbg.engine.sources import statement_of
from tensordbg.engine.stepping import line_of
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node, Origin, Program
from tensordbg.graph.run import Activation, Execution, Run, Tensor
from tensordbg.graph.site import Place, Role
from tensordbg.tensors.view import Spec

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine
    from tensordbg.engine.indexing.observations import RunObservation

MOST_NODES = 50_000


@dataclass(frozen=True, slots=True)
class Attempt:
    node: Node
    capture: Capture


class EagerWatch(Watch):
    keeps_values = True

    def __init__(self, engine: "Engine", number: int) -> None:
        super().__init__(engine, Run(number, "eager code"), Program("eager code", []))
        self._graph = engine.new_graph_number()
        self.activation = Activation(self._graph)
        self._repeats = naming.Repeats()
        # For the nodes of a compiled function that runs eagerly, the places that are within it.
        self._graph_places: dict[Node, tuple[Place, ...]] = {}
        self._has_failed = False
        # It has only the ops whose hits are being counted.
        self.has_gaps = engine.gears.wants_op is not None
        self._tensors: dict[int, Tensor] = {}
        self._capture = Capture()
        self.results = Results(engine, self._stop_for_results)
        # The runtime's own, for as long as the run lasts.
        self.notes: dict[object, Any] = {}
        self.observation: RunObservation | None = None
        steps = engine.observer.thread
        self.is_whole = steps.step is None or steps.is_step_watched

    def capture(self) -> Capture:
        return self.engine.origins.capture()

    def begin(
        self, op: str, given_name: str | None = None, capture: Capture | None = None, scope: str = ""
    ) -> Attempt:
        """Call just before an op runs. An attempt that comes to nothing needs no further call."""
        thread = self.engine.thread
        capture = capture or self.capture()
        name = self._name(op, given_name, capture, scope)
        node = Node(Origin((self._graph, name), op, tuple(capture.stack), thread.pass_, thread.forward))
        node.origin.replica = thread.replica
        if capture.graph_depth:
            self._note_graph_code(node, capture.graph_depth)
        self.results.deliver(lambda line: not line.goes_on_with(node))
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

    def notice(self, node: Node) -> object:
        return board.notice(node, self._repeats.next_for(node.name), self.run.number)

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
        self._admit(attempt.node, outputs)
        self._tensors.update((id(tensor.value), tensor) for tensor in outputs)
        self._capture = attempt.capture
        self._follow(attempt.node)
        self.report(attempt.node, self.activation, inputs, outputs, written)

    def fail(self, attempt: Attempt, inputs: Sequence[Tensor]) -> Execution:
        self.results.abandon()
        self._has_failed = True
        through = (each.producer.inputs[:1] for each in inputs if each.producer)
        for tensor in [*inputs, *itertools.chain(*through)]:
            if not tensor.producer:
                self._trace_to_assignment(tensor, attempt.capture)
        self._follow(self._give_name(attempt.node))
        return self.record_failure(attempt.node, self.activation, inputs)

    def stand_in(self, tensor: Tensor, op: str, place: Place) -> None:
        """For the node that made a failed op's input, which ran unseen."""
        self.record(Node(Origin((self._graph, tensor.name), op, (place,))), self.activation, (), [tensor])

    def close(self) -> None:
        self.results.deliver(lambda line: True)

    def release(self) -> None:
        """An exception that may yet stop the script needs its run's values."""
        if not self._has_failed:
            self.retention.release()
        self.notes.clear()

    def settle(self) -> None:
        """Stops for each line that is over, before something else can stop."""
        self.results.deliver(lambda line: not line.frame or line.is_complete())

    def interrupt(self) -> None:
        """A compiled run is starting, so no line that is still under way has had its result."""
        self.results.abandon(lambda line: line.frame is not None and not line.is_complete())

    def nodes(self) -> list[Node]:
        return [execution.node for execution in self.run.executions]

    def targets(self, execution: Execution) -> list[Target]:
        position = execution.index - self.run.executions[0].index + 1
        following = self.run.executions[position].node if position < len(self.run.executions) else None
        results: list[Target] = [
            (point, place)
            for point, place in self._lines(execution.node)
            if not (following and is_on(following, point, execution.node, place))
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
        identity = self.engine.frameworks.identity
        wanted = identity(tensor.value)
        if tensor.value is not None and (found := assignment_of(lambda v: identity(v) == wanted, capture)):
            tensor.name, place = found
            self.stand_in(tensor, "assigned", place)

    def consider(self, execution: Execution) -> None:
        origin = execution.node.origin
        if origin.forward and origin.site in origin.stack:
            # Part of a derivative that is computed on the forward line. It is not that line's result.
            self._arrive(execution, self._immediate_targets(execution), ends_line=False)
            return
        self.results.abandon()
        self._arrive(execution, self._immediate_targets(execution), ends_line=False)
        lines: list[tuple[LineBreakpoint | None, Place]] = list(self._lines(execution.node))
        step, site = self.engine.thread.step, execution.node.site
        if step and site and step.motion == "over" and step.ends_at(execution, ends_line=True):
            lines.append((None, site))
        self.results.wait_for(execution, lines, self._capture)
        self._capture = Capture()

    def _stop_for_results(self, done: list[Waiting]) -> None:
        execution = done[0].execution
        execution.node.ends_line |= any(
            each.place is execution.node.site and not (each.point and each.point.operation) for each in done
        )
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
                return naming.on_replica(given_name, thread.replica)
            scope = "/".join(reversed(capture.labels)) or naming.function_scope(capture.stack)
        return naming.node_name(op, naming.on_replica(scope, thread.replica), thread.pass_, thread.forward)

    def _note_graph_code(self, node: Node, depth: int) -> None:
        self._graph_places[node] = node.origin.stack[:depth]
        self.engine.building.note_graph_code(self._graph_places[node], [node.key])

    def _admit(self, node: Node, outputs: Sequence[Tensor]) -> None:
        self._give_name(node).outputs = tuple(tensor.spec for tensor in outputs)
        node.round = self.engine.observer.thread.step or tuple(place.moment for place in node.origin.stack)
        for slot, tensor in enumerate(outputs):
            tensor.name = f"{node.name}:{slot}"

    def _follow(self, node: Node) -> None:
        self.engine.armed.note_node(node.name, node.op)
        if self.run.executions:
            previous = self.run.executions[-1].node
            previous.ends_line = line_of(previous) not in (None, line_of(node))

    def _give_name(self, node: Node) -> Node:
        node.origin.key = (self._graph, self._repeats.unique(node.name))
        return node


def _is_spelled_out(name: str, site: Place) -> bool:
    """Tells a name that the user gave from the default that the framework passes along."""
    statement = statement_of(site.span)
    return statement is not None and any(getattr(part, "value", None) == name for part in statement.parts)

"""A run that goes node by node. Runtimes report each node here, and it may not return for a while."""

import time
from collections.abc import Callable, Container, Iterable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, TypeVar

from tensordbg.checks.finding import Finding
from tensordbg.engine import board, triggers
from tensordbg.engine.armed import Target
from tensordbg.engine.breakpoints import Breakpoint, LineBreakpoint
from tensordbg.engine.expressions import Context
from tensordbg.engine.lineage import Viewpoint
from tensordbg.engine.names import Names
from tensordbg.engine.retention import KEEPING, Retention
from tensordbg.engine.tasks import Task
from tensordbg.engine.values import Values
from tensordbg.graph.node import Node, Program
from tensordbg.graph.run import Activation, Execution, Run, Tensor, Unreproduced
from tensordbg.graph.site import Place, is_expression
from tensordbg.store.spill import Spill

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine
    from tensordbg.engine.indexing.calls import Call

T = TypeVar("T")


class Watch:
    def __init__(self, engine: "Engine", run: Run, program: Program) -> None:
        self.engine = engine
        self.run = run
        self.program = program
        self.retention = Retention(run, Spill(engine.state_folder), Values(engine.frameworks, None).dense)
        # What the source index files its nodes under.
        self.call: Call | None = None
        # Breakpoint ids with the indices of the executions at which they stopped.
        self.stopped_at: set[tuple[int, int]] = set()
        self.seconds: float | None = None
        # It repeats a run that is over, and stops nowhere.
        self.is_replay = False
        # Of a replay that is under way.
        self.task: Task | None = None
        # It has only a finding's culprit and path, of a run that was not watched.
        self.is_trail = False
        # Of a recorded run: it shows whenever a step comes to its culprit.
        self.finding: Finding | None = None
        if engine.recorder.wants(run.number):
            self.retention.budget = KEEPING
        engine.orders.prepare(self)

    def execute(self, node: Node, compute: Callable[[], T], wait: Callable[[T], object] = id) -> T:
        """Runs the node that is reported next. `wait` is for a kernel that may go on after its call."""
        if self.engine.board.shows_nodes and not self.is_replay:
            with self.engine.board.posting(self.notice(node)):
                return self.timed(compute, wait) if self.run.is_profiled else _finished(compute, wait)
        return self.timed(compute, wait) if self.run.is_profiled else compute()

    def notice(self, node: Node) -> object:
        """Of a node that is about to run."""
        return board.notice(node, node.name, self.run.number)

    def timed(self, compute: Callable[[], T], wait: Callable[[T], object] = id) -> T:
        start, result = time.perf_counter(), _finished(compute, wait)
        self.seconds = time.perf_counter() - start
        return result

    def record(
        self,
        node: Node,
        activation: Activation,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        written: Sequence[object] = (),
    ) -> Execution:
        """Adds an execution without ever stopping."""
        execution = self.run.new_execution(node, activation, inputs, outputs, written)
        execution.seconds, self.seconds = self.seconds, None
        self.retention.add(execution)
        return execution

    def report(
        self,
        node: Node,
        activation: Activation,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        written: Sequence[object] = (),
    ) -> None:
        """Call just after the node has run, before anything uses its result."""
        execution = self.record(node, activation, inputs, outputs, written)
        if self.is_replay:
            if self.task and self.task.is_cancelled:
                raise Unreproduced("its replay was cancelled")
            return
        if self.engine.checks.by_node.is_on:
            self.engine.checks.by_node.after_node(self, execution)
        self.engine.stop_guard.call(self.consider, execution)

    def record_failure(self, node: Node, activation: Activation, inputs: Sequence[Tensor]) -> Execution:
        outputs = [
            Tensor(f"{node.name}:{slot}", spec, absence="not computed: the node failed")
            for slot, spec in enumerate(node.outputs)
        ]
        return self.record(node, activation, inputs, outputs)

    @property
    def only_keeps(self) -> bool:
        """Whether its nodes may be recorded after they have all run."""
        armed = self.engine.armed
        return not (
            self.engine.checks.by_node.is_on
            or self.engine.thread.step
            or self.run.is_profiled
            or self.engine.board.shows_nodes
            or armed.by_data
            or armed.targets(self.program)
        )

    def is_wanted_from(self, nodes: Container[Node]) -> bool:
        """Whether anything waits for one of these, which are those still to run."""
        armed = self.engine.armed
        return (
            self.engine.wants_every_node(self.run.number)
            or bool(armed.by_data or self.run.injected or self.is_replay or self.engine.checks.by_node.is_on)
            or any(node in nodes for node in reversed(armed.targets(self.program)))
        )

    def nodes(self) -> list[Node]:
        return [node for body in self.program.bodies for node in body]

    def targets(self, execution: Execution) -> list[Target]:
        """The breakpoints that mean this execution, whatever their conditions."""
        found = self.engine.armed.targets(self.program).get(execution.node, [])
        found = [(p, place) for p, place in found if not _stops_at_caller(p, execution)]
        return found + self._data_targets(execution)

    def context(
        self,
        viewpoint: Viewpoint,
        place: Place | None,
        live: Sequence[FrameType],
        words_win: bool = False,
    ) -> Context:
        """For expressions about the viewpoint's node, with the script's names as at `place`."""
        # A gradient node stands on its forward line, whose names belong to the forward iteration.
        forward = viewpoint.forward() if place not in viewpoint.execution.node.origin.stack else None
        names = Names(viewpoint.at(forward) if forward else viewpoint, live, place.moment if place else None)
        return Context(self.engine.frameworks, names, viewpoint, self.nodes, words_win)

    def context_of(self, target: Target, execution: Execution, live: Sequence[FrameType]) -> Context:
        place = target[1]
        viewpoint = Viewpoint(self.run, execution, execution.index)
        return self.context(viewpoint, place or execution.node.site, live, words_win=place is None)

    def consider(self, execution: Execution) -> None:
        self._arrive(execution, self.targets(execution), execution.node.ends_line)

    def stop_regardless(self, execution: Execution) -> None:
        self.engine.stop_at(self, execution, self._fired(execution, self.targets(execution)))

    def _arrive(self, execution: Execution, targets: Iterable[Target], ends_line: bool) -> None:
        hits = self._fired(execution, targets)
        step = self.engine.thread.step
        if hits or (step and step.ends_at(execution, ends_line)):
            self.engine.stop_at(self, execution, hits)

    def _fired(self, execution: Execution, targets: Iterable[Target]) -> list[Target]:
        hits = []
        for target in targets:
            point = target[0]
            self.engine.armed.confirm(point)
            if not (point.condition or point.log_message):
                fired = point.count_hit()
            else:
                with self.engine.looking():
                    live = self.engine.user_frames()
                    fired = triggers.fires(point, self.context_of(target, execution, live), self.engine)
            if fired:
                hits.append(target)
                self.stopped_at.add((point.id, execution.index))
        return hits

    def _data_targets(self, execution: Execution) -> list[Target]:
        return [(p, None) for p in self.engine.armed.by_data if p.variable in execution.written]


def _finished(compute: Callable[[], T], wait: Callable[[T], object]) -> T:
    wait(result := compute())
    return result


def _stops_at_caller(point: Breakpoint, execution: Execution) -> bool:
    """A lambda in `tf.cond(...)` shares its line with the call, where that line's result is."""
    site = execution.node.site
    if not isinstance(point, LineBreakpoint) or not site or not is_expression(site.function):
        return False
    callers = (each.caller for each in execution.activation.chain() if each.caller)
    return any(point.place_in(caller.origin.stack) for caller in callers)

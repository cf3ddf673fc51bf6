"""Decides whether Python stops at a breakpoint, or passes over a line that builds a graph."""

import threading
from dataclasses import dataclass
from types import FrameType

from tensordbg.agent.pydevd_link import Pydevd, PythonBreakpoint, StepState
from tensordbg.engine.breakpoints import LineBreakpoint
from tensordbg.engine.engine import Engine
from tensordbg.engine.positions import Owner
from tensordbg.engine.sources import Statement
from tensordbg.graph.site import is_expression
from tensordbg.store.files import canonical


@dataclass(frozen=True, slots=True)
class PassedOver:
    """A line that we expect to make nodes. A step of ours ends just after it, in case it does not."""

    frame: FrameType
    statement: Statement
    point: LineBreakpoint
    reached: PythonBreakpoint
    users_step: StepState


class _Thread(threading.local):
    passed_over: PassedOver | None = None


class Gate:
    def __init__(self, engine: Engine, pydevd: Pydevd) -> None:
        self._engine = engine
        self._pydevd = pydevd
        self._thread = _Thread()
        self._guard = engine.guard("passing over lines that build a graph")

    @property
    def passed_over(self) -> PassedOver | None:
        return self._thread.passed_over

    def should_stop(self, frame: FrameType, reached: PythonBreakpoint) -> bool:
        if self._engine.thread.is_looking:
            return False
        self._engine.visit_thread()
        if watch := self._engine.thread.eager:
            self._engine.stop_guard.call(watch.settle)
        if self._guard.call(self._is_for_nodes, frame, reached):
            return False
        with self._engine.looking():
            return reached.should_stop()

    def withdraw(self) -> PassedOver | None:
        """Gives the thread back whatever step the user had asked for."""
        passed, self._thread.passed_over = self._thread.passed_over, None
        if passed:
            self._pydevd.set_step_state(passed.users_step)
        return passed

    def made_no_nodes(self) -> LineBreakpoint | None:
        """The line that was passed over is done. Returns its breakpoint, if that stops after all."""
        passed = self.withdraw()
        if passed is None:
            return None
        self._engine.lines.learn(passed.statement.span, made_nodes=False)
        passed.point.was_passed_over = False
        with self._engine.looking():
            return passed.point if passed.reached.should_stop() else None

    def mirror_breakpoints(self, generated_path: str) -> None:
        """Python never runs the lines of a function that was rewritten, only those of the copy."""
        generated = self._engine.positions.generated[generated_path]
        points = {point.line: point for point in self._plain_points(generated.original_path)}
        lines = generated.stopping_lines() if points else {}
        found = {line: points.get(statement.span.line) for line, statement in lines.items()}
        mirrored = {n: (p.id, p.condition, p.hit_condition, p.log_message) for n, p in found.items() if p}
        self._pydevd.set_line_breakpoints(generated_path, mirrored)

    def mirror_all(self, path: str) -> None:
        for generated_path, generated in list(self._engine.positions.generated.items()):
            if canonical(generated.original_path) == canonical(path):
                self.mirror_breakpoints(generated_path)

    def _plain_points(self, path: str) -> list[LineBreakpoint]:
        points = self._engine.armed.by_line
        return [
            p for p in points if p.column is None and not p.is_typed and canonical(p.path) == canonical(path)
        ]

    def _is_for_nodes(self, frame: FrameType, reached: PythonBreakpoint) -> bool:
        engine = self._engine
        if reached.function:
            engine.armed.note_python_function(reached.function)
            return False
        position = engine.positions.of(frame)
        statement, path = position.statement, frame.f_code.co_filename
        line = statement.span.line if statement and path in engine.positions.generated else reached.line
        point = next((p for p in self._plain_points(position.place.span.file) if p.line == line), None)
        if point is None or point.is_node_only:
            return point is not None
        if not statement or engine.positions.owner(path) is not Owner.USER:
            return False
        if point.was_passed_over and is_expression(frame.f_code.co_name):
            return True
        if not engine.lines.builds_graph(frame, statement, point.line):
            return False
        point.was_passed_over = True
        if not engine.lines.has_made_nodes(statement) and not self._pydevd.step_ends_in(frame):
            self.withdraw()
            step = self._pydevd.step_state()
            self._thread.passed_over = PassedOver(frame, statement, point, reached, step)
            self._pydevd.step_over(frame)
        return True

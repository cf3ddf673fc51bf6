"""Hosts the engine under debugpy: every stop, ours or Python's, goes through here."""

import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType

from tensordbg.agent import pydevd_life
from tensordbg.agent.console import Console
from tensordbg.agent.gate import Gate
from tensordbg.agent.pydevd_link import Cause, Json, Pydevd, T
from tensordbg.engine.breakpoints import Breakpoint, LineBreakpoint
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import stop_for
from tensordbg.engine.indexing.writer import Launch
from tensordbg.engine.stop import Stop


class _Thread(threading.local):
    wants_next_line = False
    last_stop_was_in_generated_code = False
    last_stop_was_building = False


def status_of(point: Breakpoint) -> Json:
    message = point.problem or point.remark
    status: Json = {"id": point.id, "verified": not message}
    if isinstance(point, LineBreakpoint):
        status["line"] = point.line
    return status | ({"message": message} if message else {})


def stop_details(stop: Stop) -> Json:
    hits = [point.id for point, _ in stop.hits]
    details = {
        "isNode": True,
        "reason": stop.reason,
        "description": stop.description,
        "hitBreakpointIds": hits,
    }
    finding = stop.finding
    return details | ({"finding": {"check": finding.check, "message": finding.message}} if finding else {})


class DebugpyHost:
    has_stops = True

    def __init__(self, pydevd: Pydevd, state_folder: Path, launch: Launch | None) -> None:
        self._pydevd = pydevd
        self._thread = _Thread()
        self.engine = Engine(self, state_folder, launch)
        self.gate = Gate(self.engine, pydevd)
        # The adapter always asks debugpy for these, for the sake of errors in nodes.
        self.stops_on_uncaught = True
        self._guard = self.engine.guard("explaining Python stops")
        self.console = Console(self.engine)
        # Asked before each stop of ours.
        self.has_editor: Callable[[], bool] = pydevd.editors.wait
        self._uncaught: BaseException | None = None
        # Called on a thread that leaves a stop.
        self.on_leave: list[Callable[[], None]] = [self.console.leave]

    def pause(self) -> None:
        stop, upcoming = self.engine.thread.stop, self.engine.orders.thread.upcoming
        with self.engine.looking():
            if not self.untraced(self.has_editor):
                return None
        if upcoming:
            return self._pause({"reason": "entry", "description": f"Paused before run {upcoming.number}"})
        if stop and stop.order:
            self._pydevd.send_event(
                "output", {"category": "console", "output": f"{self.console.arrival()}\n"}
            )
        return self._pause(stop_details(stop) if stop else {"reason": "step"})

    def pause_at_next_line(self) -> None:
        self._thread.wants_next_line = True

    def say(self, text: str) -> None:
        if self._pydevd.editors.is_connected:
            self._pydevd.send_event("tensordbgNotice", {"text": text})
        else:
            print(f"tensordbg: {text}", file=sys.__stderr__, flush=True)

    def rank_is(self, rank: int) -> None:
        self._pydevd.send_event("tensordbgRank", {"rank": rank})

    def log(self, text: str) -> None:
        self._pydevd.send_event("output", {"category": "stdout", "output": f"{text}\n"})

    def show_task(self, number: int, title: str | None) -> None:
        start = {"title": title, "cancellable": True} if title else {}
        self._pydevd.send_event(
            "progressStart" if title else "progressEnd", {"progressId": f"tensordbg {number}"} | start
        )

    def breakpoint_changed(self, point: Breakpoint) -> None:
        self._pydevd.send_event("breakpoint", {"reason": "changed", "breakpoint": status_of(point)})

    def line_is_graph_code(self) -> None:
        self.gate.withdraw()

    def run_is_starting(self) -> None:
        if point := self.gate.made_no_nodes():
            self._pause(self._late_stop(point, "it runs a graph, so Python stops just before that run"))

    def code_was_generated(self, path: str) -> None:
        self.gate.mirror_breakpoints(path)

    def is_user_file(self, path: str) -> bool:
        return not self._pydevd.is_filtered_out(path)

    def is_project_file(self, path: str) -> bool:
        return self._pydevd.is_project_file(path)

    def is_own_file(self, path: str) -> bool:
        return self._pydevd.is_own_file(path)

    def untraced(self, work: Callable[..., T], *args: object) -> T:
        return self._pydevd.untraced(work, *args)

    def spawn(self, work: Callable[[], None]) -> None:
        pydevd_life.spawn(work)

    def around_python_stop(
        self, frame: FrameType, cause: Cause, error: BaseException | None, wait: Callable[[], None]
    ) -> bool:
        """False lets the thread go on as if it had not stopped."""
        details: Json | None = {}
        if cause != "other thread":
            details = self._guard.call(self._judge, frame, cause, error)
            if details is None and not self._guard.broken:
                return False
            self.engine.orders.pending = None
            self.engine.stop_guard.call(self.engine.set_step, None)
        self._announce(details or {}, frame)
        try:
            with self.engine.looking(), self.engine.observer.at_stop():
                wait()
        finally:
            self._leave()
            if error:
                self.engine.thread.stop = None
            self.engine.visit_thread()
        return True

    def _judge(self, frame: FrameType, cause: Cause, error: BaseException | None) -> Json | None:
        """What to add to the stop's event, or None if it is not to be a stop."""
        passed = self.gate.passed_over
        if cause != "step":
            self.gate.withdraw()
            return self._judge_error(frame, error, cause == "uncaught") if error else {}
        if passed:
            if frame is passed.frame and self.engine.positions.of(frame).statement is passed.statement:
                return None
            point = self.gate.made_no_nodes()
            outcome = "it made no nodes, so Python stops just after it"
            return self._late_stop(point, outcome) if point else None
        # Step Into means the first node, whether or not this call has to trace the function first.
        if not self.engine.positions.is_generated(frame.f_code.co_filename):
            is_tracing = self.engine.frameworks.is_building() and not self._thread.last_stop_was_building
            return None if is_tracing and self.engine.thread.step else {}
        generated = self.engine.positions.generated.get(frame.f_code.co_filename)
        is_wanted = self._thread.last_stop_was_in_generated_code
        return {} if is_wanted and generated and frame.f_lineno in generated.stopping_lines() else None

    def _judge_error(self, frame: FrameType, error: BaseException, is_uncaught: bool) -> Json | None:
        # pydevd may notice by itself an error that we have shown it.
        if is_uncaught and error is self._uncaught:
            return None
        self._uncaught = (
            error if is_uncaught and threading.current_thread() is threading.main_thread() else None
        )
        advice, stop = stop_for(self.engine, error, frame, is_uncaught), self.engine.thread.stop
        if is_uncaught and not stop and not self.stops_on_uncaught:
            self._pydevd.set_step_state()
            return None
        return (stop_details(stop) if stop else {}) | {"advice": advice}

    def _late_stop(self, point: LineBreakpoint, outcome: str) -> Json:
        self.say(
            f"Line {point.line} of {os.path.basename(point.path)} looked like graph code, but {outcome}."
        )
        description = f"Paused after line {point.line}, which made no nodes"
        return {"reason": "breakpoint", "description": description, "hitBreakpointIds": [point.id]}

    def _pause(self, details: Json) -> None:
        here = sys._getframe()
        frame = self.engine.positions.innermost_user_frame(here) or here
        self.gate.withdraw()
        self._announce(details, frame)
        try:
            with self.engine.looking(), self.engine.observer.at_stop():
                self._pydevd.pause(frame)
        finally:
            self._leave()
        if self._thread.wants_next_line:
            self._thread.wants_next_line = False
            self._pydevd.step_over(frame)

    def _leave(self) -> None:
        for listener in self.on_leave:
            listener()

    def _announce(self, details: Json, frame: FrameType) -> None:
        """The adapter adds this to the `stopped` event that pydevd is about to send."""
        self._thread.last_stop_was_in_generated_code = (
            frame.f_code.co_filename in self.engine.positions.generated
        )
        self._thread.last_stop_was_building = self.engine.frameworks.is_building()
        self._pydevd.send_event("tensordbgStop", {"threadId": self._pydevd.thread_id(), "details": details})

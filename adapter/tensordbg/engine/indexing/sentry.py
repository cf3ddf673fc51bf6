"""Notices when a frame has got past a line, such as the last of the training loop."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from tensordbg.engine.origins import running_frames

# One that Python has not set aside for a kind of tool.
_TOOL = 4


class Sentry:
    def __init__(self, passed: Callable[[], object]) -> None:
        """`passed` is called once for each frame, when that reaches a later line or returns."""
        self._passed = passed
        self._last_lines: dict[CodeType, int] = {}
        self._traced: tuple[FrameType, Callable[..., Any]] | None = None

    def watch(self, frame: FrameType, last_line: int) -> None:
        self._last_lines[frame.f_code] = last_line
        if hasattr(sys, "monitoring"):
            self._monitor(sys.monitoring, frame.f_code)
        else:
            self._trace(frame)

    def mend(self) -> None:
        """A debugger puts its own trace function in the place of ours whenever its breakpoints change."""
        if self._traced and self._traced[0].f_trace is not self._traced[1]:
            frame, self._traced = self._traced[0], None
            if frame in running_frames(sys._getframe()):
                self._trace(frame)

    def _trace(self, frame: FrameType) -> None:
        debugger, last_line = frame.f_trace, self._last_lines[frame.f_code]

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal debugger
            if event == "return" or frame.f_lineno > last_line:
                frame.f_trace, self._traced = debugger, None
                self._passed()
                return debugger and debugger(frame, event, argument)
            if debugger:
                debugger = debugger(frame, event, argument) or debugger
            return trace

        frame.f_trace, self._traced = trace, (frame, trace)

    def _monitor(self, monitoring: Any, code: CodeType) -> None:
        def on_line(code: CodeType, line: int) -> object:
            if line > self._last_lines[code]:
                on_return(code)
            return monitoring.DISABLE

        def on_return(code: CodeType, *_: object) -> None:
            monitoring.set_local_events(_TOOL, code, 0)
            self._passed()

        if monitoring.get_tool(_TOOL) is None:
            monitoring.use_tool_id(_TOOL, "tensordbg")
            monitoring.register_callback(_TOOL, monitoring.events.LINE, on_line)
            monitoring.register_callback(_TOOL, monitoring.events.PY_RETURN, on_return)
        if monitoring.get_tool(_TOOL) == "tensordbg":
            monitoring.set_local_events(_TOOL, code, monitoring.events.LINE | monitoring.events.PY_RETURN)

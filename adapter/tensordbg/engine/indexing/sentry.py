"""Notices when a frame has got past a line, such as the last of the training loop."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

# One that Python has not set aside for a kind of tool.
_TOOL = 4


def watch_for_exit(frame: FrameType, last_line: int, passed: Callable[[], object]) -> None:
    """Calls `passed` once, when the frame reaches a later line or returns. A debugger may undo this."""
    if hasattr(sys, "monitoring"):
        _monitor(sys.monitoring, frame.f_code, last_line, passed)
        return
    debugger = frame.f_trace

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal debugger
        if event == "return" or frame.f_lineno > last_line:
            passed()
            frame.f_trace = debugger
            return debugger and debugger(frame, event, argument)
        debugger = debugger and (debugger(frame, event, argument) or debugger)
        return trace

    frame.f_trace = trace


_waiting: dict[CodeType, tuple[int, Callable[[], object]]] = {}


def _monitor(monitoring: Any, code: CodeType, last_line: int, passed: Callable[[], object]) -> None:
    def on_line(code: CodeType, line: int) -> object:
        if line > _waiting.get(code, (0,))[0]:
            on_return(code)
        return monitoring.DISABLE

    def on_return(code: CodeType, *_: object) -> None:
        monitoring.set_local_events(_TOOL, code, 0)
        if waiting := _waiting.pop(code, None):
            waiting[1]()

    if monitoring.get_tool(_TOOL) is None:
        monitoring.use_tool_id(_TOOL, "tensordbg")
        monitoring.register_callback(_TOOL, monitoring.events.LINE, on_line)
        monitoring.register_callback(_TOOL, monitoring.events.PY_RETURN, on_return)
    if monitoring.get_tool(_TOOL) == "tensordbg":
        _waiting[code] = (last_line, passed)
        monitoring.set_local_events(_TOOL, code, monitoring.events.LINE | monitoring.events.PY_RETURN)

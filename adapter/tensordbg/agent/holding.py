"""Holds threads at their first Python instruction after a native stop.

During that stop the adapter cannot reach the agent. It writes to a pipe instead, and has gdb let only the
pipe's reader run for a moment. That sets a trap on each frame, before the script can go on. cuda-gdb cannot
run one thread alone, so there a signal has the main thread wait for the reader.
"""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from tensordbg.agent import pydevd_life
from tensordbg.agent.pydevd_link import Pydevd
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import running_frames

# One that Python has not set aside for a kind of tool.
_TOOL = 3
# A real-time signal that nothing else is likely to use.
SIGNAL = 61
# A thread may be held with a lock that the release needs.
_MOST_SECONDS = 10


class Holder:
    def __init__(self, engine: Engine, pydevd: Pydevd, land: Callable[[], None]) -> None:
        """`land` is called on the thread at which a step out of native code is to end."""
        self._engine, self._land = engine, land
        self._changed = threading.Condition()
        self._holds = 0
        # The system's id of that thread.
        self._landing = 0
        self._trapped: set[int] = set()
        self._traps = _Monitor(self._spring) if hasattr(sys, "monitoring") else _Tracer(self._spring)
        # The adapter opens it through /proc. The other end only keeps it from ending.
        self.pipe, _ = os.pipe()
        self.thread = 0
        self._served = threading.Semaphore(0)
        self._pydevd = pydevd
        with self._changed:
            pydevd_life.spawn(self._serve)
            self._changed.wait_for(lambda: self.thread)

    def take_signal(self) -> None:
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
        def on_main_thread(_: object) -> int:
            signal.signal(SIGNAL, lambda *_: self._pydevd.untraced(self._served.acquire, True, 1))
            return 0

        # For good, since the interpreter holds only its address.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(on_main_thread))
        ctypes.pythonapi.Py_AddPendingCall(on_main_thread, None)

    def release(self, landing: int) -> None:
        """Once for each hold."""
        with self._changed:
            self._holds, self._landing = self._holds - 1, landing
            # pydevd takes the traps off when breakpoints change, and the kernel may still be running.
            self._trap(
                lambda thread: (
                    thread.ident in self._trapped and bool(self._holds or thread.native_id == landing)
                )
            )
            self._changed.notify_all()

    def _serve(self) -> None:
        with self._changed:
            self.thread = threading.get_native_id()
            self._changed.notify_all()
        while order := os.read(self.pipe, 1):
            with self._changed:
                self._holds += 1
                self._trap(lambda thread: not getattr(thread, "is_pydev_daemon_thread", False))
            if order == b"s":
                self._served.release()

    def _trap(self, is_wanted: Callable[[threading.Thread], bool]) -> None:
        wanted, tops = (
            {each.ident for each in threading.enumerate() if is_wanted(each)},
            sys._current_frames(),
        )
        self._trapped = {thread for thread in tops if thread in wanted}
        self._traps.set([frame for thread in self._trapped for frame in running_frames(tops[thread])])

    def _spring(self) -> None:
        if threading.get_ident() not in self._trapped:
            return
        with self._changed:
            self._trapped.discard(threading.get_ident())
            self._trap(lambda thread: thread.ident in self._trapped)
            self._changed.wait_for(lambda: not self._holds, _MOST_SECONDS)
            lands = self._landing == threading.get_native_id()
            self._landing *= not lands
        self._engine.stop_guard.call(self._engine.visit_thread)
        if lands:
            self._engine.stop_guard.call(self._land)


class _Tracer:
    """For Python 3.11, where pydevd has each frame's trace function."""

    def __init__(self, spring: Callable[[], None]) -> None:
        self._spring = spring
        self._theirs: dict[FrameType, Any] = {}
        self._trap = self._on_event

    def set(self, frames: list[FrameType]) -> None:
        for frame, theirs in self._theirs.items():
            frame.f_trace_opcodes = False
            if frame.f_trace is self._trap:
                frame.f_trace = theirs
        self._theirs = {frame: frame.f_trace for frame in frames}
        for frame in frames:
            frame.f_trace, frame.f_trace_opcodes = self._trap, True

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._spring()
        theirs: Any = frame.f_trace
        is_theirs = theirs and theirs is not self._trap and event != "opcode"
        return theirs(frame, event, argument) if is_theirs else None


class _Monitor:
    def __init__(self, spring: Callable[[], None]) -> None:
        self._monitoring: Any = vars(sys)["monitoring"]
        self._codes: list[CodeType] = []
        self._monitoring.use_tool_id(_TOOL, "tensordbg")
        self._monitoring.register_callback(_TOOL, self._monitoring.events.INSTRUCTION, lambda *_: spring())

    def set(self, frames: list[FrameType]) -> None:
        for code in self._codes:
            self._monitoring.set_local_events(_TOOL, code, 0)
        self._codes = [frame.f_code for frame in frames]
        for code in self._codes:
            self._monitoring.set_local_events(_TOOL, code, self._monitoring.events.INSTRUCTION)

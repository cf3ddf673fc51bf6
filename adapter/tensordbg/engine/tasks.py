"""Work that may take long: after a second it shows as under way, and the user can cancel it."""

import contextlib
import ctypes
import itertools
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tensordbg.engine.ports import Host

_QUIET_SECONDS, _POLLING_SECONDS = 1.0, 0.1
raise_in = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


@dataclass(eq=False)
class Task:
    title: str
    # At a stop, cancelling raises KeyboardInterrupt wherever the work has got to. Elsewhere the work asks.
    is_at_stop: bool
    start: float
    # From when it shows.
    number: int = 0
    is_cancelled: bool = False


class Tasks:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._new_number = itertools.count(1).__next__
        self._lock = threading.RLock()
        # By thread, the outermost.
        self._running: dict[int, Task] = {}
        self._has_work: threading.Event | None = None

    def cancel(self) -> bool:
        """Those that show, from any thread. Whether there were any."""
        with self._lock:
            shown = {
                thread: task
                for thread, task in self._running.items()
                if task.number and not task.is_cancelled
            }
            for thread, task in shown.items():
                task.is_cancelled = True
                if task.is_at_stop:
                    raise_in(thread, id(KeyboardInterrupt))
        return bool(shown)

    @contextlib.contextmanager
    def running(self, title: str, is_at_stop: bool = True) -> Iterator[Task]:
        thread = threading.get_ident()
        if outer := self._running.get(thread):
            outer.title = title
            yield outer
            return
        if self._has_work is None:
            self._has_work = threading.Event()
            self._host.spawn(self._announce)
        task = self._running[thread] = Task(title, is_at_stop, time.monotonic())
        self._has_work.set()
        try:
            yield task
        finally:
            self._end(thread, task)

    def _end(self, thread: int, task: Task) -> None:
        try:
            with self._lock:
                self._running.pop(thread, None)
        finally:
            # The interruption may have come just now. It comes only once.
            self._running.pop(thread, None)
            if task.number:
                self._host.show_task(task.number, None)

    def _announce(self) -> None:
        assert self._has_work
        while self._has_work.wait():
            time.sleep(_POLLING_SECONDS)
            self._has_work.clear()
            with self._lock:
                for task in list(self._running.values()):
                    self._has_work.set()
                    if not task.number and time.monotonic() - task.start > _QUIET_SECONDS:
                        task.number = self._new_number()
                        self._host.show_task(task.number, task.title)

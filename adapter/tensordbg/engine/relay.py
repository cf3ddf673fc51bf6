"""Brings callbacks from a framework's own threads to the thread that began the run."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from tensordbg.engine.ports import Host


class Relay:
    """Serves one call."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._callbacks: queue.SimpleQueue[tuple[Callable[[], object], threading.Lock] | None]
        self._callbacks = queue.SimpleQueue()
        self._is_abandoned = False

    def run(self, blocking: Callable[[], Any]) -> Any:
        """Makes the call on another thread, and meanwhile runs its callbacks on this one."""
        outcome: Future[Any] = Future()

        def work() -> None:
            try:
                outcome.set_result(blocking())
            except BaseException as error:
                outcome.set_exception(error)
            self._callbacks.put(None)

        self._host.spawn(work)
        try:
            self._serve()
        except BaseException:
            # Ctrl-C. As without the debugger, it takes effect when the call has returned.
            self._is_abandoned = True
            self._serve()
            raise
        return outcome.result()

    def call(self, callback: Callable[[], object]) -> None:
        done = threading.Lock()
        done.acquire()
        self._callbacks.put((callback, done))
        done.acquire()

    def _serve(self) -> None:
        while request := self._callbacks.get():
            callback, done = request
            try:
                if not self._is_abandoned:
                    callback()
            finally:
                done.release()

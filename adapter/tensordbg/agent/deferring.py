"""A list of variables comes at once. Summaries that would delay it follow, and the editor then asks again."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from tensordbg.agent.pydevd_link import Pydevd

_SECONDS_AT_ONCE = 0.025
# A value that is made anew for each listing, such as a slice, would be waited for for ever.
_MOST_ROUNDS = 3


class Deferred(threading.local):
    """For each stopped thread."""

    # For all threads: whether the editor can be told to ask again.
    is_on = False

    def __init__(self, pydevd: Pydevd) -> None:
        self._pydevd = pydevd
        self._deadline: float | None = None
        self.forget()

    def forget(self) -> None:
        """Call when any value may have changed."""
        self._waiting: deque[tuple[object, Callable[[], str]]] = deque()
        self._ready: dict[int, tuple[object, str]] = {}
        self._rounds = 0

    @contextlib.contextmanager
    def listing(self) -> Iterator[None]:
        was_idle = not self._waiting
        self._deadline = (
            time.monotonic() + _SECONDS_AT_ONCE
            if self.is_on and self._rounds < _MOST_ROUNDS
            else float("inf")
        )
        try:
            yield
        finally:
            self._deadline = None
            if self._waiting and was_idle:
                self._pydevd.later(self._work)

    def text(self, value: object, summarise: Callable[[], str], meanwhile: str) -> str:
        if self._deadline is None:
            return summarise()
        if id(value) not in self._ready:
            if time.monotonic() > self._deadline:
                self._waiting.append((value, summarise))
                return meanwhile
            self._ready[id(value)] = (value, summarise())
        return self._ready[id(value)][1]

    def _work(self) -> None:
        """One at a time, so that the user's requests come in between."""
        if not self._waiting:
            return
        value, summarise = self._waiting.popleft()
        if id(value) not in self._ready:
            self._ready[id(value)] = (value, summarise())
        if self._waiting:
            self._pydevd.later(self._work)
        else:
            self._rounds += 1
            self._pydevd.send_event("invalidated", {"areas": ["variables"]})

"""Work at a stop that may take long: it shows as under way, and the user can cancel it."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator

from tensordbg.engine.ports import Host

_QUIET_SECONDS = 1.0


class Cancelled(Exception):
    pass


class Tasks:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._new_number = itertools.count(1).__next__
        self._cancellations = 0

    def cancel(self) -> None:
        """All that are under way. For any thread."""
        self._cancellations += 1

    @contextlib.contextmanager
    def running(self, title: str) -> Iterator[Callable[[], None]]:
        """Gives what to call every so often, which raises `Cancelled`."""
        cancellations, start, number = self._cancellations, time.monotonic(), 0

        def go_on() -> None:
            nonlocal number
            if self._cancellations != cancellations:
                raise Cancelled("Cancelled.")
            if not number and time.monotonic() - start > _QUIET_SECONDS:
                self._host.show_task(number := self._new_number(), title)

        try:
            yield go_on
        finally:
            if number:
                self._host.show_task(number, None)

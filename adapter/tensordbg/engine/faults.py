"""A fault in tensordbg is reported once, switches its hook off, and lets the script go on."""

import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tensordbg.engine.board import OWN, Board

P = ParamSpec("P")
T = TypeVar("T")


class Unobservable(Exception):
    """A run cannot be taken node by node without changing it. The message says why."""


class Guard:
    def __init__(self, job: str, say: Callable[[str], None], board: Board) -> None:
        self._job = job
        self._say = say
        self._board = board
        self.broken = False

    def wrap(self, work: Callable[[], None]) -> Callable[[], None]:
        return lambda: self.call(work)

    def call(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """The result of `work`, or None once any call through this guard has failed."""
        if self.broken:
            return None
        try:
            if self._board.is_on:
                with self._board.posting(OWN):
                    return work(*args, **kwargs)
            return work(*args, **kwargs)
        except Exception:
            self.broken = True
            self._say(
                f"A fault in tensordbg has switched off {self._job}. The script goes on.\n"
                + traceback.format_exc()
            )
            return None

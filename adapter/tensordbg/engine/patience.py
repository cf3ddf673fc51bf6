"""Reads a value whose class is not the framework's own, and whose methods may never return."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from tensordbg.engine.tasks import raise_in

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

T = TypeVar("T")
# At 3 s, pydevd lets the other threads run and announces the stop again.
SECONDS = 2
_SECONDS_TO_REMEMBER = 60
_TRUSTED = {
    "tensordbg",
    "builtins",
    "numpy",
    "torch",
    "tensorflow",
    "keras",
    "jax",
    "jaxlib",
    "flax",
    "mindspore",
}


class Unreadable(Exception):
    def __init__(self, kind: type, why: str = f"its own code took over {SECONDS} s") -> None:
        super().__init__(f"<{kind.__name__} that cannot be read: {why}>")


class Patience:
    def __init__(self, engine: "Engine | None") -> None:
        """With no engine there is no script, and no class of the user's."""
        self._engine = engine
        # When each class last hung, so that a list of them costs one wait.
        self._hung: dict[tuple[type, str], float] = {}
        self._workers: set[int] = set()

    def read(self, value: object, part: str, work: Callable[[], T]) -> T:
        """On a thread that can be left behind. Raises `Unreadable`."""
        kind, engine = type(value), self._engine
        if (
            not engine
            or kind.__module__.partition(".")[0] in _TRUSTED
            or threading.get_ident() in self._workers
        ):
            return work()
        if time.monotonic() < self._hung.get((kind, part), -_SECONDS_TO_REMEMBER) + _SECONDS_TO_REMEMBER:
            raise Unreadable(kind)
        outcome, worker = Future[T](), list[int]()

        def run() -> None:
            worker.append(threading.get_ident())
            self._workers.update(worker)
            try:
                with engine.looking():
                    outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(Unreadable(kind, f"it raised {type(error).__name__}"))
            finally:
                self._workers.difference_update(worker)

        engine.host.spawn(run)
        try:
            outcome.exception(SECONDS)
        except TimeoutError:
            self._hung[kind, part] = time.monotonic()
            # A loop would go on taking the interpreter from the script.
            for each in self._workers.intersection(worker):
                raise_in(each, id(SystemExit))
            raise Unreadable(kind) from None
        return outcome.result()

"""One call of a function on several replicas, whose threads take turns while the caller waits.

To the engine they are one thread. Each hands on the run, the step and what is known of the frames.
Between turns the caller may merge what the replicas have got, on behalf of the first one's line.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from tensordbg.engine import stacks

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

T = TypeVar("T")
_HANDED_ON = ("step", "eager", "is_mid_run", "has_written_weights", "team")


@contextlib.contextmanager
def as_replica(engine: "Engine", replica: int | None) -> Iterator[None]:
    outer, engine.thread.replica = engine.thread.replica, replica
    try:
        yield
    finally:
        engine.thread.replica = outer


class Team:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        # An eager run that would end on one replica has to go on for the others.
        self.ends_run = False
        self._holder: int | None = threading.get_ident()
        self._state: list[tuple[object, dict[str, Any]]] = []
        self._caller: FrameType | None = None
        self._pass = (engine.thread.pass_, engine.thread.forward)

    def call(self, run_all: Callable[[], T]) -> T:
        """On the caller's thread, around all the turns."""
        thread = self._engine.thread
        outer, thread.team, self._caller = thread.team, self, sys._getframe()
        self._give()
        try:
            return run_all()
        finally:
            self._take(None)
            thread.team, self._caller = outer, None

    def run_replica(self, replica: int, work: Callable[[], T]) -> T:
        """On that replica's thread."""
        assert self._caller
        self._engine.thread.replica = replica
        with stacks.joined(sys._getframe(), self._caller, replica), self._engine.in_pass(*self._pass):
            return self._turn(replica, work)

    def wait_for_merge(self, wait: Callable[[Callable[..., Any]], T], merge: Callable[..., Any]) -> T:
        """On a replica's thread. `wait` has the caller's thread run the first replica's `merge`."""
        thread, here = self._engine.thread, sys._getframe()
        replica, pass_ = thread.replica, (thread.pass_, thread.forward)

        def merge_in_turn(*args: Any, **kwargs: Any) -> Any:
            with stacks.joined(sys._getframe(), here, None), self._engine.in_pass(*pass_):
                return self._turn(replica, lambda: merge(*args, **kwargs))

        stacks.waiting.add(here)
        self._give()
        try:
            # After another's error, all replicas raise here at once, and none has a turn.
            result = wait(merge_in_turn)
        finally:
            stacks.waiting.discard(here)
        self._take(replica)
        return result

    def _turn(self, replica: int | None, work: Callable[[], T]) -> T:
        self._take(replica)
        try:
            return work()
        finally:
            self._give()

    def _give(self) -> None:
        if self._holder == threading.get_ident():
            self._engine.stop_guard.call(self._put_down)
            self._holder = None

    def _take(self, replica: int | None) -> None:
        self._holder = threading.get_ident()
        self._engine.stop_guard.call(self._pick_up, replica)

    def _put_down(self) -> None:
        engine, thread = self._engine, self._engine.thread
        if thread.eager:
            thread.eager.settle()
        # That may have stopped, and ended the watch.
        if thread.eager:
            thread.eager.results.suspend()
        whole = (engine.origins, engine.observer.thread, engine.health.threads)
        self._state = [(each, dict(vars(each))) for each in whole]
        self._state.append((thread, {name: getattr(thread, name) for name in _HANDED_ON}))

    def _pick_up(self, replica: int | None) -> None:
        engine, state, self._state = self._engine, self._state, []
        for local, values in state:
            vars(local).update(values)
        engine.set_step(engine.thread.step)
        if engine.thread.eager:
            engine.thread.eager.results.resume(replica)
        if engine.frameworks.is_building():
            # The other threads have made this line's nodes.
            engine.host.line_is_graph_code()

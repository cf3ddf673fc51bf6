"""Decides which runs are observed for the index.

Runtimes report each call that begins a run. One from new lines, or with new shapes, is observed. So are
the eager ops that follow it, until a call comes that is known. From then on nothing is hooked.
"""

import contextlib
import functools
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from tensordbg.engine.eager import EagerWatch
from tensordbg.engine.indexing.calls import NO_CALL, Call, Calls, Shapes
from tensordbg.engine.indexing.index import Index
from tensordbg.engine.indexing.observations import GraphObservation, Observation
from tensordbg.engine.indexing.sentry import Sentry
from tensordbg.engine.indexing.sketch import Sketch
from tensordbg.engine.indexing.writer import Launch
from tensordbg.graph.node import Node, Program
from tensordbg.graph.run import Run
from tensordbg.graph.site import Span

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine


class _Thread(threading.local):
    # The run's first call, and the latest one of a compiled graph.
    first: Call | None = None
    compiled = NO_CALL
    # While a module call or a gradient is under way, stands for that step.
    step: object = None
    is_step_watched = False
    sketch: Sketch | None = None

    def __init__(self) -> None:
        # Threads that take turns have the same.
        self.identity = object()


class Observer:
    def __init__(self, engine: "Engine", launch: Launch | None) -> None:
        """Without a launch, it observes nothing."""
        self._engine = engine
        self.guard = engine.guard("noting the nodes of each line")
        self.guard.broken = launch is None
        self.thread = _Thread()
        self._is_awake, self._has_stopped = True, False
        self.index = Index(engine, self.guard, launch or Launch(""))
        self._calls = Calls(engine.positions, self.guard)
        self._sketches: list[Sketch] = []
        self._stepping: set[object] = set()
        self._awaited: set[Span] = set()
        self._sentry = Sentry(functools.partial(self.guard.call, self._wake))

    @property
    def is_awake(self) -> bool:
        return self._is_awake and not self.guard.broken

    # Called for every run, so each does little for a known one.

    def begin_step(self, name: str, what: Hashable = None, shapes: Shapes = ()) -> None:
        """Call before an outermost module call, a gradient or an optimizer's step, in eager code."""
        thread = self.thread
        call, is_new = self._reach(name, what, shapes, True)
        thread.first = thread.first or call
        if thread.step is not None and call is thread.first and not is_new:
            # The script has come round again, though its run has not ended.
            thread.step = object()
        elif thread.step is None:
            thread.step, thread.is_step_watched = object(), self._engine.needs_eager_nodes
            if self._is_awake:
                self._stepping.add(self.thread.identity)

    def end_step(self) -> None:
        """From here on, a known call ends the observing."""
        self.thread.step = None
        self._stepping.discard(self.thread.identity)

    def end_run(self) -> None:
        thread = self.thread
        if sketch := thread.sketch:
            sketch.end_run(thread.first)
            self.guard.call(self._take, sketch)
        if self._is_awake and thread.first:
            self.guard.call(self.index.complete, thread.first)
        elif self._has_stopped or self._engine.is_armed:
            self._sentry.mend()
        thread.first = thread.step = None
        self._stepping.discard(self.thread.identity)

    def is_new_graph(self, name: str, what: Hashable, shapes: Shapes = (), is_called: bool = True) -> bool:
        """Call before a compiled run. If the answer is yes, hand its nodes to `add_graph`.

        The nodes of a graph that is called, as a function is, count for the calling lines too.
        """
        self.thread.compiled, is_new = self._reach(name, what, shapes, is_called)
        return is_new

    # Called for a run that is observed.

    def add_graph(
        self, nodes: Sequence[Node], observation: GraphObservation | None = None
    ) -> GraphObservation:
        """Those of the outermost body; or, with its observation, those that a graph has gained."""
        title = self.thread.compiled.title.partition("\n")[0]
        self._engine.recorder.take_graph(Run(max(self._engine.last_run, 1), title), nodes)
        return self.index.add_graph(self.thread.compiled, nodes, observation)

    def share(self, observation: GraphObservation, program: Program) -> None:
        """For a program that runs a part of that graph."""
        program.observations[self.thread.compiled.title] = observation

    def sketch(self, run: int) -> Sketch:
        """This thread's, for an op that nothing else waits for."""
        thread = self.thread
        if thread.sketch and thread.sketch.is_spent:
            self.sleep()
        if thread.sketch is None or thread.sketch not in self._sketches:
            thread.sketch = Sketch(self._engine, run)
            self._sketches.append(thread.sketch)
        return thread.sketch

    def take_run(self, watch: EagerWatch) -> None:
        """Call when an eager run that was watched for another reason is over."""
        if self._is_awake:
            self._take(watch).finish()

    def sleep(self) -> None:
        if watch := self._engine.thread.eager:
            self.guard.call(self._take, watch)
        self._is_awake = False
        self._stepping.clear()
        self.guard.call(self._close_sketches)
        if self.thread.first and self.thread.step is None:
            self.guard.call(self.index.complete, self.thread.first)
        self._engine.observing_changed()
        self.guard.call(self._wake_after_loop)

    @contextlib.contextmanager
    def at_stop(self) -> Iterator[None]:
        self.guard.call(self._note_stop)
        try:
            yield
        finally:
            self.index.summaries.end()
            self._has_stopped = True

    def close(self) -> None:
        """Call at the script's end."""
        self.sleep()
        self.flush()

    def flush(self) -> None:
        self.guard.call(self.index.flush)

    def _reach(self, name: str, what: Hashable, shapes: Shapes, is_called: bool) -> tuple[Call, bool]:
        call, is_new = self._calls.note(name, what, shapes, is_called)
        if is_new:
            self.guard.call(self._begin_observing)
        elif self._is_awake and not self._stepping:
            self.sleep()
        elif self._has_stopped or self._engine.is_armed:
            self._sentry.mend()
        return call, is_new

    def _begin_observing(self) -> None:
        if (sketch := self.thread.sketch) and sketch.call:
            self._close_sketches()
        if self.thread.step is not None:
            self._stepping.add(self.thread.identity)
        self._wake()

    def _wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._engine.observing_changed()

    def _wake_after_loop(self) -> None:
        """The lines that follow the training loop may make nodes, and yet no call that begins a run."""
        frames = self._engine.user_frames()
        statements = [
            (frame, each) for frame in frames if (each := self._engine.positions.of(frame).statement)
        ]
        for frame, statement in sorted(statements, key=lambda pair: pair[1].loop is None):
            repeated = statement.loop or statement.span
            if repeated not in self._awaited:
                self._awaited.add(repeated)
                self._sentry.watch(frame, repeated.end_line)
                return

    def _close_sketches(self) -> None:
        sketches, self._sketches = self._sketches, []
        for sketch in sketches:
            self._engine.recorder.take_graph(sketch.run)
            observation = self._take(sketch)
            if not sketch.is_spent:
                observation.finish()
        self.thread.sketch = None

    def _take(self, watch: EagerWatch) -> Observation:
        is_own = watch is self.thread.sketch or watch is self._engine.thread.eager
        return self.index.add_run(watch, self.thread.first if is_own else None)

    def _note_stop(self) -> None:
        stop, eager = self._engine.thread.stop, self._engine.thread.eager
        for sketch in list(self._sketches):
            self._take(sketch)
        is_at_eager = stop is not None and stop.watch is eager
        observation = self._take(eager) if eager and (self._is_awake or is_at_eager) else None
        if stop and (observation := observation if is_at_eager else self.index.find_graph(stop.watch)):
            self.index.add_values(stop.watch, observation)

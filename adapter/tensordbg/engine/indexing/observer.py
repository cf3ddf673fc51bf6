"""Decides which runs are observed for the index.

Runtimes report each call that begins a run. One from new lines, or with new shapes, is observed. So are
the eager ops that follow it, until a call comes that is known. From then on nothing is hooked.
"""

import contextlib
import functools
import itertools
import sys
import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tensordbg.engine.eager import EagerWatch
from tensordbg.engine.indexing.observations import GraphObservation, Observation, RunObservation
from tensordbg.engine.indexing.sentry import Sentry
from tensordbg.engine.indexing.sketch import Sketch
from tensordbg.engine.indexing.summaries import Summaries
from tensordbg.engine.indexing.table import Table
from tensordbg.engine.indexing.writer import Launch, Writer
from tensordbg.engine.positions import Owner
from tensordbg.engine.sources import source_of
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node, Program
from tensordbg.graph.site import Place, Span
from tensordbg.tensors.view import Shape, Spec, widest_shape

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

# These bound the cost of a script that makes new graphs for ever.
MOST_VARIANTS, MOST_GRAPHS = 32, 1000
_MOST_REMEMBERED = 10_000
_MOST_SUMMARISED = 20_000
_SECONDS_TO_YIELD = 0.02
_USER = Owner.USER

Shapes = tuple[Shape, ...]


@dataclass(frozen=True, slots=True)
class Call:
    """Its title names a table, and is the same in every launch."""

    title: str
    callers: tuple[Place, ...] = ()


_NO_CALL = Call("eager code")


class _Thread(threading.local):
    # The run's first call, and the latest one of a compiled graph.
    first: Call | None = None
    compiled = _NO_CALL
    # While a module call or a gradient is under way, stands for that step.
    step: object = None
    is_step_watched = False
    sketch: Sketch | None = None


class Observer:
    def __init__(self, engine: "Engine", state_folder: Path, launch: Launch | None) -> None:
        """Without a launch, it observes nothing."""
        self._engine = engine
        self.guard = engine.guard("noting the nodes of each line")
        self.guard.broken = launch is None
        self.thread = _Thread()
        self._is_awake, self._has_stopped = True, False
        self._writer = Writer(engine.host, engine.positions, self.guard, state_folder, launch or Launch(""))
        self._summaries = Summaries(Values(engine.frameworks, None))
        self._writer.chore = self._summarise
        self._known: dict[Hashable, Call] = {}
        self._shapes: dict[Hashable, Shapes] = {}
        self._variants: Counter[str] = Counter()
        self._sketches: list[Sketch] = []
        self._answering: list[None] = []
        self._stepping: set[int] = set()
        self._awaited: set[Span] = set()
        self._sentry = Sentry(functools.partial(self.guard.call, self._wake))

    @property
    def is_awake(self) -> bool:
        return self._is_awake and not self.guard.broken

    # Called for every run, so each does little for a known one.

    def begin_step(self, name: str, what: Hashable = None, shapes: Shapes = ()) -> None:
        """Call before an outermost module call, a gradient or an optimizer's step, in eager code."""
        thread = self.thread
        call, is_new = self._reach(name, what, shapes)
        thread.first = thread.first or call
        if thread.step is not None and call is thread.first and not is_new:
            # The script has come round again, though its run has not ended.
            thread.step = object()
        elif thread.step is None:
            thread.step, thread.is_step_watched = object(), self._engine.needs_eager_nodes
            if self._is_awake:
                self._stepping.add(threading.get_ident())

    def end_step(self) -> None:
        """From here on, a known call ends the observing."""
        self.thread.step = None
        self._stepping.discard(threading.get_ident())

    def end_run(self) -> None:
        thread = self.thread
        if sketch := thread.sketch:
            sketch.end_run(thread.first)
            self.guard.call(self._take, sketch)
        if self._is_awake:
            self._complete()
        elif self._has_stopped or self._engine.is_armed:
            self._sentry.mend()
        thread.first = thread.step = None
        self._stepping.discard(threading.get_ident())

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
        call = self.thread.compiled
        with self._changing():
            observation = observation or GraphObservation(self._table(call), call.callers, is_first=True)
            observation.add(nodes)
        return observation

    def share(self, observation: GraphObservation, program: Program) -> None:
        """For a program that runs a part of that graph."""
        program.observations[self.thread.compiled.title] = observation

    def measure(self, observation: GraphObservation, shapes: Mapping[Node, Sequence[Spec]]) -> None:
        with self._changing():
            observation.measure(shapes)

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
        if self.thread.step is None:
            self._complete()
        self._engine.observing_changed()
        self.guard.call(self._wake_after_loop)

    @contextlib.contextmanager
    def at_stop(self) -> Iterator[None]:
        self.guard.call(self._note_stop)
        try:
            yield
        finally:
            self._summaries.end()
            self._has_stopped = True

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """The user is waiting, so the index's thread should not compete for the interpreter."""
        self._answering.append(None)
        try:
            yield
        finally:
            self._answering.pop()

    def close(self) -> None:
        """Call at the script's end."""
        self.sleep()
        self.flush()

    def flush(self) -> None:
        self.guard.call(self._writer.write)

    def _reach(self, name: str, what: Hashable, shapes: Shapes, is_called: bool = True) -> tuple[Call, bool]:
        # A known call makes no further one: pydevd traces each.
        positions, lines = self._engine.positions, list[object]()
        frame = sys._getframe(2) if is_called else None
        while frame:
            code, path = frame.f_code, frame.f_code.co_filename
            if (positions.owners.get(path) or positions.owner(path)) is _USER:
                lines += (path, code.co_firstlineno, frame.f_lasti)
            frame = frame.f_back
        key = (name, what, *lines)
        call, is_new = self._known.get((key, shapes)), False
        if call is None:
            call, is_new = self.guard.call(self._meet, name, key, shapes, is_called) or (_NO_CALL, False)
        if self._is_awake and not is_new and not self._stepping:
            self.sleep()
        elif self._has_stopped or self._engine.is_armed:
            self._sentry.mend()
        return call, is_new

    def _meet(self, name: str, key: Hashable, shapes: Shapes, is_called: bool) -> tuple[Call, bool]:
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
            self._shapes.clear()
        positions = self._engine.positions
        callers = tuple(positions.of(frame).place for frame in self._engine.user_frames() if is_called)
        texts = (source_of(each.span.file).line(each.span.line).strip() for each in callers)
        call = self._known[key, shapes] = Call("\n".join([name, *texts]), callers)
        before = self._shapes.get(key)
        is_alike = before is not None and len(before) == len(shapes)
        after = tuple(map(widest_shape, before, shapes)) if before and is_alike else shapes
        if (
            after == before
            or self._variants[call.title] >= MOST_VARIANTS
            or len(self._variants) >= MOST_GRAPHS
        ):
            return call, False
        self._shapes[key] = after
        self._variants[call.title] += is_called
        if (sketch := self.thread.sketch) and sketch.call:
            self._close_sketches()
        if self.thread.step is not None:
            self._stepping.add(threading.get_ident())
        self._wake()
        return call, True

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
            observation = self._take(sketch)
            if not sketch.is_spent:
                observation.finish()
        self.thread.sketch = None

    def _take(self, watch: EagerWatch) -> Observation:
        with self._changing():
            if watch.observation is None:
                is_own = watch is self.thread.sketch or watch is self._engine.thread.eager
                call = watch.call or (self.thread.first if is_own else None) or _NO_CALL
                watch.observation = RunObservation(
                    self._table(call, is_eager=True), watch.run, watch.is_whole
                )
            watch.observation.catch_up()
        return watch.observation

    def _note_stop(self) -> None:
        engine = self._engine
        for sketch in list(self._sketches):
            self._take(sketch)
        if engine.thread.eager and self._is_awake:
            self._take(engine.thread.eager)
        stop = engine.thread.stop
        if stop and (observation := self._observation_of(stop.watch)):
            run = stop.watch.run
            latest = itertools.islice(reversed(run.executions), _MOST_SUMMARISED)
            self._summaries.begin(
                observation.table, run.number, ((observation.entry_of(e), e) for e in latest)
            )
            self._writer.wake()

    def _observation_of(self, watch: Watch) -> Observation | None:
        if isinstance(watch, EagerWatch):
            return self._take(watch) if watch is self._engine.thread.eager else None
        program, call = watch.program, watch.call or _NO_CALL
        if program.outermost and call.title not in program.observations:
            with self._changing():
                observation = GraphObservation(self._table(call), call.callers, is_first=False)
                observation.add(program.outermost)
            program.observations[call.title] = observation
        return program.observations.get(call.title)

    def _summarise(self) -> bool:
        if self._answering:
            time.sleep(_SECONDS_TO_YIELD)
            return True
        with self._engine.looking():
            return self._summaries.take_one()

    def _table(self, call: Call, is_eager: bool = False) -> Table:
        tables = self._writer.tables
        return tables.get(call.title) or tables.setdefault(
            call.title, Table(call is not self.thread.first, is_eager)
        )

    def _complete(self) -> None:
        if (
            self.thread.first
            and (table := self._writer.tables.get(self.thread.first.title))
            and not table.is_complete
        ):
            with self._changing():
                table.complete()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._writer.lock:
            yield
        self._writer.wake()

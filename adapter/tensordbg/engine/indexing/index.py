"""This launch's part of the index: files what has been observed, and the values of each stop."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tensordbg.engine.eager import EagerWatch
from tensordbg.engine.faults import Guard
from tensordbg.engine.indexing.calls import NO_CALL, Call
from tensordbg.engine.indexing.observations import GraphObservation, Observation, RunObservation
from tensordbg.engine.indexing.summaries import Summaries
from tensordbg.engine.indexing.table import Table
from tensordbg.engine.indexing.writer import Launch, Writer
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node
from tensordbg.tensors.view import Spec

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

_MOST_SUMMARISED = 20_000
_SECONDS_TO_YIELD = 0.02


class Index:
    """Call its methods through the guard."""

    def __init__(self, engine: "Engine", guard: Guard, launch: Launch) -> None:
        self._engine = engine
        self._writer = Writer(
            engine.host, engine.positions, guard, engine.state_folder, launch, self._summarise
        )
        self._answering: list[None] = []
        self.summaries = Summaries(Values(engine.frameworks, None))
        self.flush, self.start_anew = self._writer.write, self._writer.start_anew

    def add_graph(
        self, call: Call, nodes: Sequence[Node], observation: GraphObservation | None
    ) -> GraphObservation:
        with self._changing():
            observation = observation or GraphObservation(self._table(call), call.callers, is_first=True)
            observation.add(nodes)
        return observation

    def measure(self, observation: GraphObservation, shapes: Mapping[Node, Sequence[Spec]]) -> None:
        with self._changing():
            observation.measure(shapes)

    def add_run(self, watch: EagerWatch, under_way: Call | None) -> Observation:
        """As far as it has got. `under_way` is its first call, if its run has not ended."""
        with self._changing():
            if watch.observation is None:
                call = watch.call or under_way or NO_CALL
                table = self._table(call, is_eager=True, is_complete=call is not under_way)
                watch.observation = RunObservation(table, watch.run, watch.is_whole)
            watch.observation.catch_up()
        return watch.observation

    def complete(self, call: Call) -> None:
        if (table := self._writer.tables.get(call.title)) and not table.is_complete:
            with self._changing():
                table.complete()

    def find_graph(self, watch: Watch) -> Observation | None:
        """Of a compiled run that has stopped."""
        program, call = watch.program, watch.call or NO_CALL
        if program.outermost and call.title not in program.observations:
            with self._changing():
                observation = GraphObservation(self._table(call), call.callers, is_first=False)
                observation.add(program.outermost)
            program.observations[call.title] = observation
        return program.observations.get(call.title)

    def add_values(self, watch: Watch, observation: Observation) -> None:
        """Until `summaries.end` is called."""
        latest = itertools.islice(reversed(watch.run.executions), _MOST_SUMMARISED)
        self.summaries.begin(
            observation.table, watch.run.number, ((observation.entry_of(e), e) for e in latest)
        )
        self._writer.wake()

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """The user is waiting, so our thread should not compete for the interpreter."""
        self._answering.append(None)
        try:
            yield
        finally:
            self._answering.pop()

    def _summarise(self) -> bool:
        if self._answering:
            time.sleep(_SECONDS_TO_YIELD)
            return True
        with self._engine.looking():
            return self.summaries.take_one()

    def _table(self, call: Call, is_eager: bool = False, is_complete: bool = True) -> Table:
        tables = self._writer.tables
        return tables.get(call.title) or tables.setdefault(call.title, Table(is_complete, is_eager))

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._writer.lock:
            yield
        self._writer.wake()

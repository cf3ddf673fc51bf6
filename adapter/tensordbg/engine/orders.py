"""The `run` command's side of the engine: stopping before or after a whole run."""

import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tensordbg.engine.retention import Budget
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Execution, Run, Tensor
from tensordbg.tensors.lazy import np

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

BUILT_IN_FILTER = "has_inf_or_nan"
Pattern = re.Pattern[str] | None


class Datum(NamedTuple):
    """What a tensor filter is told besides the elements, under tfdbg's names."""

    node_name: str
    output_slot: int
    tensor_name: str
    op_type: str


class FilterError(Exception):
    pass


class Upcoming(NamedTuple):
    number: int
    title: str = "eager code"
    details: Mapping[str, object] = {}


@dataclass(frozen=True, slots=True)
class Order:
    # The number of the first run that it may stop at.
    first: int
    # Otherwise it keeps that run's tensors, and stops after it.
    stops_before: bool = False
    # It goes on until a tensor passes this filter, but for those of exempt nodes.
    filter: str = ""
    exempt: Pattern = None
    lists: Callable[[Execution, Tensor], bool] | None = None
    is_profiled: bool = False
    budget: Budget | None = None
    # Asked before it stops before a run.
    is_void: Callable[[], bool] = bool


class _Thread(threading.local):
    upcoming: Upcoming | None = None


class Orders:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.pending: Order | None = None
        self.thread = _Thread()
        # The script's own, by name.
        self.filters: dict[str, Callable[[Datum, Any], object]] = {}

    def give(self, order: Order | None, under_way: Watch | None = None) -> None:
        self.pending = order
        if under_way:
            self.prepare(under_way)
        self._engine.rearm()

    def is_due(self, run: int) -> bool:
        return self.pending is not None and run >= self.pending.first

    def keeps(self, run: int) -> bool:
        return self.pending is not None and run >= self.pending.first and not self.pending.stops_before

    def prepare(self, watch: Watch) -> None:
        if (order := self.pending) and self.keeps(watch.run.number):
            watch.run.lists, watch.run.is_profiled = order.lists, order.is_profiled
            watch.retention.budget = order.budget or watch.retention.budget

    def before_run(
        self, number: int, describe: Callable[[], tuple[str, Mapping[str, object]]] | None
    ) -> None:
        order = self.pending
        if not (order and order.stops_before and self.is_due(number)):
            return
        self.pending = None
        try:
            if not order.is_void():
                self.thread.upcoming = Upcoming(number, *describe()) if describe else Upcoming(number)
                self._engine.host.pause()
        finally:
            self.thread.upcoming = None
            self._engine.set_step(self._engine.thread.step)

    def after_run(self, number: int, watch: Watch) -> bool:
        """Whether it has stopped."""
        order, run = self.pending, watch.run
        if not (order and self.keeps(number) and run.executions):
            return False
        try:
            if order.filter and not any(self.passing(order.filter, order.exempt, listed(run))):
                return False
        except FilterError as error:
            self._engine.host.say(str(error))
        self._engine.stop_at(watch, run.executions[-1], (), order)
        return True

    def passing(
        self, name: str, exempt: Pattern, tensors: Iterable[tuple[Execution, Tensor]]
    ) -> Iterator[tuple[Execution, Tensor]]:
        values, passes = Values(self._engine.frameworks, None), self.filters.get(name)
        for execution, tensor in tensors:
            node = execution.node
            if not tensor.is_kept or (exempt and exempt.match(node.name)):
                continue
            datum = Datum(node.name, execution.outputs.index(tensor), tensor.name, node.op)
            try:
                with self._engine.looking():
                    has_elements = passes and values.view(tensor).elements is not None
                    is_found = (
                        has_elements and bool(passes(datum, np.asarray(values.array(tensor))))
                        if passes
                        else values.is_bad(tensor)
                    )
            except Exception as error:
                raise FilterError(f"The filter {name} failed on {tensor.name}: {error!r}") from None
            if is_found:
                yield execution, tensor


def listed(run: Run, last: Execution | None = None) -> Iterator[tuple[Execution, Tensor]]:
    """The run's tensors in order, but for those that its order has filtered out."""
    count = last.index - run.executions[0].index + 1 if last else None
    for execution in itertools.islice(run.executions, count):
        yield from ((execution, t) for t in execution.outputs if not run.lists or run.lists(execution, t))

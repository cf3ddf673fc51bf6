"""A graph's gradients come from a replay. Fetching them from the run itself could change its rounding."""

from collections.abc import Callable, Sequence
from typing import Any

from tensordbg.engine.engine import Engine
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Unreproduced
from tensordbg.runtimes.tensorflow.health.objectives import Objective


class GraphStep:
    """Made just before a run, on which it then reports."""

    def __init__(self, engine: Engine, objectives: Sequence[Objective], read: Callable[[Any], Any]) -> None:
        self._engine = engine
        self._objectives = objectives
        self._read = read
        self._before = self._weights()
        if not engine.health.may_copy([weight for each in self._before for weight in each]):
            self._objectives, self._before = (), []

    def finish(self, title: str, number: int, replay: Callable[[], Watch]) -> None:
        if not self._objectives:
            return
        health, after, watch = self._engine.health, self._weights(), None
        try:
            watch = replay()
        except Unreproduced as reason:
            health.cannot_measure(f"The loss and gradients of {title} are unknown: {reason}.")
        for objective, old, new in zip(self._objectives, self._before, after, strict=True):
            health.take(objective.step(self._engine, number, old, new, watch.run if watch else None))
        if watch and watch.is_replay:
            watch.retention.release()

    def _weights(self) -> list[list[Any]]:
        with self._engine.frameworks.inspecting():
            return [list(map(self._read, each.variables)) for each in self._objectives]


def read_in_function(reference: Any) -> Any:
    return None if (variable := reference()) is None else variable.read_value()

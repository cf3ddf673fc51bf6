"""Training steps for the health view. A step is a call of an optimizer, or of a graph that has one."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tensordbg.engine.engine import Engine
from tensordbg.engine.health.monitor import Step, Weight
from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.state import state


class _Thread:
    loss: Any = None


class Steps:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._health = engine, engine.health

    def note_loss(self, value: Any) -> None:
        if self._health.is_on and not state.is_replaying:
            self._health.under_way(_Thread).loss = value if value.size == 1 else None

    @contextlib.contextmanager
    def around_step(self, weights: Sequence[Any], gradients: Sequence[Any]) -> Iterator[None]:
        health = self._health
        is_due = health.is_on and bool(weights) and health.is_due() and health.may_copy(weights)
        before = health.measure(lambda: list(map(tensors.copy_of, weights))) if is_due else None
        yield
        if before:
            known = gradients if len(gradients) == len(weights) else [None] * len(weights)
            health.measure(self._take, weights, before, known)

    def around_graph(self, weights: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
        self._health.cannot_measure("The gradients within a compiled training step are not measured.")
        return self.around_step(weights, ())

    def _take(self, weights: Sequence[Any], before: Sequence[Any], gradients: Sequence[Any]) -> None:
        names = list(map(tensors.weight_name, weights))
        parts = zip(names, before, map(tensors.copy_of, weights), gradients, strict=True)
        loss, model = self._health.under_way(_Thread).loss, (tensors.identity(weights[0]), "optimizer")
        self._health.take(
            Step(self._engine.last_run + 1, [Weight(*each) for each in parts], loss, model=model)
        )

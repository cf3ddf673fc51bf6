"""Interprets a jitted call again. Callbacks do not run: they give what they gave the first time."""

import collections
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import callback

from tensordbg.engine.checking import replays
from tensordbg.engine.engine import Engine
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Tensor, Unreproduced
from tensordbg.runtimes.jax import ops
from tensordbg.runtimes.jax.functions import Function
from tensordbg.runtimes.jax.interpreter import Interpreter
from tensordbg.runtimes.jax.programs import Step
from tensordbg.runtimes.patching import replaces

_CALLBACKS = ("pure_callback", "io_callback")
_MOST_CALLBACKS = 100_000
# A callback, and what one call of it returned.
Entry = tuple[object, list[Any]]


class CallbackLog:
    """Of the call that is under way."""

    def __init__(self, engine: Engine) -> None:
        self.entries: collections.deque[Entry] = collections.deque(maxlen=_MOST_CALLBACKS)
        for name in _CALLBACKS:
            self._follow(engine, f"{name}_impl")

    def _follow(self, engine: Engine, name: str) -> None:
        call = getattr(callback, name)

        @replaces(callback, name)
        def call_and_log(*args: Any, **kwargs: Any) -> Any:
            # Ops in a callback are no part of the run, and a stop there would block XLA's thread.
            with engine.looking():
                results = call(*args, **kwargs)
            if engine.checks.is_on:
                self.entries.append((kwargs["callback"], list(map(np.array, results))))
            return results


def replay(
    engine: Engine, function: Function, number: int, log: list[Entry], records: Sequence[Tensor]
) -> dict[Hashable, Tensor]:
    values = [each.value for each in records]
    if any(isinstance(each, jax.Array) and each.is_deleted() for each in values):
        raise Unreproduced("its arguments were donated, and no copy of them was kept")
    with replays.replaying(engine, number, function.program, function.details(values)) as watch:
        results = _Replay(watch, log).run(function.body, function.arguments, values)
    for node, record in zip(function.arguments, records, strict=True):
        replays.link(watch.run.latest[node.key].outputs[0], record)
    return dict(enumerate(held.tensor for held in results))


class _Replay(Interpreter):
    def __init__(self, watch: Watch, log: list[Entry]) -> None:
        super().__init__(watch, is_shadow=True)
        self._log = list(log)

    def compute(self, step: Step, values: list[Any]) -> list[Any]:
        equation = step.equation
        if equation.primitive.name in _CALLBACKS:
            for position, (called, results) in enumerate(self._log):
                if called == equation.params["callback"]:
                    del self._log[position]
                    return list(map(jax.numpy.asarray, results))
            raise Unreproduced("what its callback returned was not kept")
        if equation.primitive.name not in ops.DEBUG_EFFECTS and (
            equation.effects or ops.calls_back(equation)
        ):
            raise Unreproduced(f"running its {step.node.op} again would repeat an effect")
        return super().compute(step, values)

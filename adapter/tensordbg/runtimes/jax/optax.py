"""An eager run ends when Optax's updates are applied."""

from typing import Any

import jax
import optax

from tensordbg.checks.harm import WEIGHTS
from tensordbg.engine.engine import Engine
from tensordbg.runtimes.jax import eager, health
from tensordbg.runtimes.jax.checking.calls import trail_of
from tensordbg.runtimes.patching import replaces


def install(engine: Engine) -> None:
    apply, trail = optax.apply_updates, trail_of(engine)

    @replaces(optax, "apply_updates")
    def apply_and_end_run(params: Any, *args: Any, **kwargs: Any) -> Any:
        updated = apply(params, *args, **kwargs)
        if eager.is_outermost(engine):
            if engine.health.is_on:
                engine.health.guard.call(health.steps_of(engine).after_update, params, updated)
            for weight in jax.tree.leaves(updated) if trail.ledger.entries and engine.checks.is_on else ():
                engine.checks.guard.call(trail.reaches, weight, WEIGHTS)
            engine.end_eager_run()
        return updated

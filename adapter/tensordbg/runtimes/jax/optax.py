"""An eager run ends when Optax's updates are applied."""

from typing import Any

import jax
import optax

from tensordbg.checks.harm import WEIGHTS
from tensordbg.engine.engine import Engine
from tensordbg.runtimes.jax import eager
from tensordbg.runtimes.jax.checking.calls import trail_of
from tensordbg.runtimes.patching import replaces


def install(engine: Engine) -> None:
    apply, trail = optax.apply_updates, trail_of(engine)

    @replaces(optax, "apply_updates")
    def apply_and_end_run(*args: Any, **kwargs: Any) -> Any:
        updated = apply(*args, **kwargs)
        if eager.is_outermost(engine):
            for weight in jax.tree.leaves(updated) if trail.ledger.entries and engine.checks.is_on else ():
                engine.checks.guard.call(trail.reaches, weight, WEIGHTS)
            engine.end_eager_run()
        return updated

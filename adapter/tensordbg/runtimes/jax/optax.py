"""An eager run ends when Optax's updates are applied."""

from typing import Any

import optax

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.jax import eager
from tensordbg.runtimes.patching import replaces


def install(engine: Engine) -> None:
    apply = optax.apply_updates

    @replaces(optax, "apply_updates")
    def apply_and_end_run(*args: Any, **kwargs: Any) -> Any:
        updated = apply(*args, **kwargs)
        if eager.is_outermost(engine):
            engine.end_eager_run()
        return updated

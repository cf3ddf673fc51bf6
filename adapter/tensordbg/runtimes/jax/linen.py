"""An eager run ends with an outermost `apply` of a Flax Linen module that takes no gradient."""

from typing import Any

import jax
import numpy as np
from flax import linen

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.jax import eager
from tensordbg.runtimes.patching import replaces


def install(engine: Engine) -> None:
    apply, thread = linen.Module.apply, engine.thread

    @replaces(linen.Module, "apply")
    def apply_as_run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if thread.is_mid_run or not eager.is_outermost(engine):
            return apply(self, *args, **kwargs)
        thread.is_mid_run = True
        shapes = tuple([each.shape for each in args if isinstance(each, jax.Array | np.ndarray)])
        engine.observer.begin_step(type(self).__name__, None, shapes)
        if engine.needs_eager_nodes:
            engine.note_arguments(self.__call__, args[1:], kwargs)
        try:
            result = apply(self, *args, **kwargs)
        finally:
            thread.is_mid_run = False
        engine.end_eager_run()
        return result

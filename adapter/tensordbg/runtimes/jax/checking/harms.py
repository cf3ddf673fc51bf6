"""The places in eager JAX where a NaN or Inf does harm, and the gradients that `cut-gradient` looks at."""

from typing import Any

import jax
from jax._src import array
from jax._src.interpreters import ad

from tensordbg.checks.harm import LOSS
from tensordbg.engine.engine import Engine
from tensordbg.runtimes import to_host
from tensordbg.runtimes.jax import aliases
from tensordbg.runtimes.jax.checking.calls import trail_of
from tensordbg.runtimes.patching import replaces

_TO_HOST = ("item", "tolist", "__float__", "__array__", "__str__", "__repr__", "__format__", "__reduce__")


def install(engine: Engine) -> None:
    linearize, checks, trail = ad.linearize, engine.checks, trail_of(engine)

    @replaces(ad, "linearize")
    def linearize_and_check(traceable: Any, primals_ft: Any, *args: Any, **kwargs: Any) -> Any:
        results = linearize(traceable, primals_ft, *args, **kwargs)
        if (trail.ledger.entries or checks.by_node.is_on) and not engine.thread.is_looking:
            checks.guard.call(check_gradient, list(results[0]), primals_ft)
        return results

    def check_gradient(outputs: list[Any], primals: Any) -> None:
        if len(outputs) != 1 or outputs[0].shape:
            return
        if checks.is_on:
            trail.reaches(aliases.unwrap(outputs[0])[0], LOSS)
        if "cut-gradient" not in checks.by_node.on:
            return
        paths = jax.tree.leaves_with_path(primals.unflatten()[0])
        weights = [(f"argument {jax.tree_util.keystr(path)}", leaf) for path, leaf in paths]
        if loss := aliases.symbol_of(outputs[0]):
            symbols = {symbol: name for name, leaf in weights if (symbol := aliases.symbol_of(leaf))}
            checks.by_node.note_gradient([loss], symbols)
        else:
            checks.by_node.examine_eager_gradient(outputs, weights)

    to_host.follow(engine, trail, array.ArrayImpl, *_TO_HOST)

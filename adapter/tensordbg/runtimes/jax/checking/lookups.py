"""The indices that an equation uses, for the `index` check."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jax._src import core

from tensordbg.checks.indices import SENTINELS, Lookup

Lookups = Callable[[Sequence[Any]], Iterator[Lookup]]
# Of JAX's own functions, those whose indices are the script's. Others clamp theirs on purpose.
_INDEXING = frozenset(
    {"take", "take_along_axis", "gather", "scatter", "dynamic_slice", "dynamic_update_slice"}
)


def of_jitted(params: dict[str, Any]) -> Lookups | None:
    name, closed = params["name"].strip("_"), params["jaxpr"]
    if name == "one_hot":
        return functools.partial(_one_hot, closed.out_avals[0].size // max(closed.in_avals[0].size, 1))
    return functools.partial(_within, closed) if name.partition("-")[0] in _INDEXING else None


def of_equation(equation: Any) -> Lookups | None:
    name, params = equation.primitive.name, equation.params
    if name == "jit":
        return of_jitted(params)
    if name.startswith(("dynamic_slice", "dynamic_update_slice")):
        return functools.partial(_window, params)
    # Clipping is never a default.
    if name.startswith(("gather", "scatter")) and params["mode"].name != "CLIP":
        return functools.partial(_gather if name == "gather" else _scatter, params)
    return None


def _within(closed: Any, values: Sequence[Any]) -> Iterator[Lookup]:
    jaxpr = closed.jaxpr
    for position, equation in enumerate(jaxpr.eqns):
        if lookups := of_equation(equation):
            # Without the equation itself: JAX refuses a call that is the very one under way.
            to_there = jaxpr.replace(
                eqns=jaxpr.eqns[:position],
                outvars=equation.invars,
                debug_info=jaxpr.debug_info.with_unknown_names(),
            )
            yield from lookups(core.eval_jaxpr(to_there, closed.consts, *values))


def _one_hot(classes: int, values: Sequence[Any]) -> Iterator[Lookup]:
    yield Lookup(np.asarray(values[0]), classes - 1, "given a row of zeros", SENTINELS)


def _gather(params: dict[str, Any], values: Sequence[Any]) -> Iterator[Lookup]:
    shape, indices = np.shape(values[0]), np.asarray(values[1])
    fate = "filled" if params["mode"].name == "FILL_OR_DROP" else "clamped"
    for position, axis in enumerate(params["dimension_numbers"].start_index_map):
        highest = shape[axis] - params["slice_sizes"][axis]
        # JAX has added the axis's size to a negative index.
        yield Lookup(np.squeeze(indices[..., position]), highest, fate, (SENTINELS[-1] + shape[axis],))


def _scatter(params: dict[str, Any], values: Sequence[Any]) -> Iterator[Lookup]:
    shape, indices, numbers = np.shape(values[0]), np.asarray(values[1]), params["dimension_numbers"]
    windowed = [
        n
        for n in range(len(shape))
        if n not in (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    ]
    windows = dict(zip(windowed, (np.shape(values[2])[n] for n in numbers.update_window_dims), strict=True))
    for position, axis in enumerate(numbers.scatter_dims_to_operand_dims):
        yield Lookup(np.squeeze(indices[..., position]), shape[axis] - windows.get(axis, 1), "dropped", (-1,))


def _window(params: dict[str, Any], values: Sequence[Any]) -> Iterator[Lookup]:
    shape, sizes = np.shape(values[0]), params.get("slice_sizes") or np.shape(values[1])
    for start, size, window in zip(values[len(values) - len(shape) :], shape, sizes, strict=True):
        yield Lookup(np.asarray(start), size - window, "clamped")

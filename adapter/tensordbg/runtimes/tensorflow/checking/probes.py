"""Testing eager tensors for NaN and Inf, and the trail that they share."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import dtypes

from tensordbg.engine.checking.ledger import Ledger
from tensordbg.engine.checking.trail import Trail
from tensordbg.engine.engine import Engine
from tensordbg.runtimes.tensorflow import kernels, ops
from tensordbg.tensors.statistics import has_nonfinite, may_be_nonfinite
from tensordbg.tensors.view import Spec, view_of_array

INEXACT = frozenset(
    dtypes.as_dtype(name).as_datatype_enum
    for name in ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
)


@functools.cache
def trail_of(engine: Engine) -> Trail:
    return Trail(engine, Ledger(_spec_of, _copy))


def bad_among(engine: Engine, values: Sequence[Any]) -> list[int]:
    """Their positions."""
    found, elsewhere, is_on_host = [], [], _is_all_on_host()
    for position, value in enumerate(values):
        if value._datatype_enum() in INEXACT:
            if not (is_on_host or "CPU" in value.backing_device):
                elsewhere.append(position)
            elif may_be_nonfinite(array := value._numpy()) and has_nonfinite(np.asarray(array)):
                found.append(position)
    if elsewhere:
        with engine.frameworks.inspecting():
            reals = (tf.abs(values[n]) if values[n].dtype.is_complex else values[n] for n in elsewhere)
            are_finite = tf.stack([tf.reduce_all(tf.math.is_finite(each)) for each in reals]).numpy()
        found += [n for n, is_finite in zip(elsewhere, are_finite, strict=True) if not is_finite]
    return sorted(found)


def name_of(handle: Any) -> str:
    return str(getattr(handle, "_name", "") or "a variable").removesuffix(":0")


@functools.cache
def _is_all_on_host() -> bool:
    return all("CPU" in name for name in context.context().devices())


def _spec_of(value: Any) -> Spec:
    return (
        view_of_array(np.asarray(value)).spec
        if isinstance(value, np.ndarray | np.generic)
        else ops.spec_of(value)
    )


def _copy(value: Any) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value)
    return kernels.execute("Identity", [value], 1, ("T", value._datatype_enum()), value.device)[0]

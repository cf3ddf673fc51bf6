"""Values with a part on each replica. Only the parts are read: using the whole would add nodes, or reduce."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute.values import DistributedValues, Mirrored

from tensordbg.tensors.text import counted
from tensordbg.tensors.view import Spec, TensorView, widest


def primary(value: Any) -> Any:
    """The first replica's. Any other value comes back as it is."""
    return value._values[0] if isinstance(value, DistributedValues) else value


def view(value: Any, view_part: Callable[[Any], TensorView]) -> TensorView:
    """A mirrored value reads as one tensor, unless its copies differ, as in the middle of an update."""
    parts = {f"replica {number}": each for number, each in enumerate(value._values)}
    replicas = counted(len(parts), "replica")
    if not all(isinstance(each, tf.Tensor | tf.Variable | tf.IndexedSlices) for each in parts.values()):
        return TensorView(Spec("", None), note=f"a value on each of {replicas}", parts=parts)
    views = list(map(view_part, parts.values()))
    whole = TensorView(
        functools.reduce(widest, (each.spec for each in views)), note=f"on each of {replicas}", parts=parts
    )
    if any(each.elements is None for each in views):
        return whole
    arrays = [np.asarray(each.elements) for each in views]
    if isinstance(value, Mirrored) and all(_is_same(arrays[0], each) for each in arrays[1:]):
        return dataclasses.replace(views[0], remark=f"mirrored on {replicas}")
    elements = np.concatenate([each.reshape(-1) for each in arrays])
    return dataclasses.replace(whole, elements=elements, nested=lambda: arrays)


def _is_same(a: Any, b: Any) -> bool:
    return bool(np.array_equal(a, b) or a.tobytes() == b.tobytes())

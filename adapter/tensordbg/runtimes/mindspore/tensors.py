"""Reading MindSpore's tensors without the script or our own hooks noticing."""

import contextlib
from collections.abc import Iterator
from typing import Any

import mindspore
import numpy as np
from mindspore._c_expression import TensorPy

from tensordbg.runtimes.mindspore.state import state
from tensordbg.tensors.statistics import has_nonfinite
from tensordbg.tensors.view import Spec, TensorView, portable, view_of_array

# On a copy that a run keeps: the script's own tensor.
LIVE = "_tensordbg_live"
# It waits for the op that makes the tensor. For a contiguous one, it shares the memory.
elements = TensorPy.asnumpy


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    outer, state.is_unseen = state.is_unseen, True
    try:
        yield
    finally:
        state.is_unseen = outer


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, TensorPy):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for each in parts for tensor in tensors_in(each)]


def has_elements(tensor: Any) -> bool:
    """A parameter is filled in only when it is first used, which draws random numbers."""
    return not getattr(tensor, "has_init", False) and tensor.dtype is not None


def spec_of(value: Any) -> Spec:
    if isinstance(value, np.ndarray):
        return Spec(value.dtype.name, value.shape)
    return Spec(str(value.dtype).lower(), tuple(value.shape))


def view_of(tensor: Any) -> TensorView:
    if not has_elements(tensor):
        return TensorView(spec_of(tensor), note="not initialised yet")
    with unseen():
        return view_of_array(portable(elements(tensor)), spec_of(tensor).dtype)


def live(tensor: Any) -> Any:
    return getattr(tensor, LIVE, tensor)


def identity(value: Any) -> tuple[object, ...]:
    """A hook gets a new Python object for each use of one tensor."""
    value = live(value)
    if not isinstance(value, TensorPy) or not has_elements(value) or not (address := value._data_ptr()):
        return (id(value),)
    return address, value.shape, tuple(value.stride()), value.dtype


def copy_of(tensor: Any) -> Any:
    with unseen():
        return from_array(np.array(elements(tensor)), tensor.dtype)


def from_array(array: Any, dtype: Any) -> Any:
    return mindspore.Tensor(array if array.dtype.isbuiltin != 2 else portable(array), dtype)


def is_bad(tensor: Any) -> bool:
    array = tensor if isinstance(tensor, np.ndarray) else elements(tensor)
    return array.dtype.kind in "fcV" and has_nonfinite(portable(array))


def weight_name(tensor: Any) -> str:
    return str(tensor.param_info.name) if tensor.param_info else ""

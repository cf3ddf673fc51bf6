"""TensorFlow's `TensorProto`, in which both of its debuggers dump values."""

import math
from collections.abc import Callable
from typing import Any

from tensorflow.python.framework import dtypes, tensor_util

from tensordbg.graph.run import Tensor
from tensordbg.recordings.building import UNKNOWN
from tensordbg.recordings.contents import lazy_tensor
from tensordbg.tensors.view import Spec, portable

# A proto may give one element for all, so a few bytes can claim any size.
_MOST_REPEATED = 1 << 24


def tensor_of(name: str, read: Callable[[], Any]) -> Tensor:
    """It reads the proto now for its shape, and again whenever the elements are wanted."""
    proto = read()
    if not proto.dtype:
        return Tensor(name, UNKNOWN, absence="not initialized")
    dtype, shape = dtypes.as_dtype(proto.dtype).base_dtype, tuple(d.size for d in proto.tensor_shape.dim)
    spec, count = Spec(dtype.name, shape), math.prod(shape)
    listed = sum(len(value) for field, value in proto.ListFields() if field.name.endswith("_val"))
    if not dtype.is_numpy_compatible:
        return Tensor(name, spec, absence="without elements")
    if count and not (proto.tensor_content or listed):
        return Tensor(name, spec, absence="not initialized")
    size = len(proto.tensor_content)
    if (size != count * dtype.size) if size else count > max(listed, _MOST_REPEATED):
        return Tensor(name, spec, absence="unreadable: its shape claims more than its file holds")

    def elements() -> Any:
        array = tensor_util.MakeNdarray(read())
        # A quantized type is a structure with one field.
        return portable(array[array.dtype.names[0]] if array.dtype.names else array)

    return lazy_tensor(name, spec, elements)

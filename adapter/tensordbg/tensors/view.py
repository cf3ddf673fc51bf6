"""The one shape in which every framework's tensors reach the code that describes them."""

import ctypes
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tensordbg.tensors.device import Elements, OnDevice
from tensordbg.tensors.lazy import Array, np

# None is an unknown rank, or an unknown or ragged dimension.
Shape = tuple[int | None, ...] | None

_ABBREVIATIONS = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}
_SIZED_TYPE = re.compile(r"^(bfloat|float|uint|int|complex)(?=\d)")


@dataclass(frozen=True, slots=True)
class Spec:
    """What is known of a tensor without its elements."""

    dtype: str
    shape: Shape

    def __str__(self) -> str:
        dtype = _SIZED_TYPE.sub(lambda match: _ABBREVIATIONS[match[0]], self.dtype)
        if self.shape is None:
            return dtype and f"{dtype}[...]"
        return f"{dtype}[{','.join('?' if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True, slots=True)
class TensorView:
    spec: Spec
    # The stored elements: all of a dense tensor, the values of a sparse or ragged one.
    elements: "Elements | None" = None
    # Follows the shape: the layout, or why there are no elements.
    note: str = ""
    # Empty for the CPU.
    device: str = ""
    # The arrays that make up a tensor that is not dense.
    parts: Mapping[str, object] = field(default_factory=dict)
    # A ragged tensor as nested lists.
    nested: Callable[[], object] | None = None
    # Ends the summary: which axes `vmap` added, and the iteration.
    remark: str = ""
    # Of a parameter.
    gradient: object = None


def widest_shape(a: Shape, b: Shape) -> Shape:
    """What the two have in common."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(size if size == other else None for size, other in zip(a, b, strict=True))


def widest(a: Spec, b: Spec) -> Spec:
    return a if a == b else Spec(a.dtype if a.dtype == b.dtype else "?", widest_shape(a.shape, b.shape))


def mapped_remark(batch_axes: Sequence[int]) -> str:
    """From the axis of each `vmap`, outermost first. Each counts without the axes of the outer ones."""
    axes: list[int] = []
    for axis in batch_axes:
        axes.append([n for n in range(axis + len(axes) + 1) if n not in axes][axis])
    return f"vmap {'axes' if len(axes) > 1 else 'axis'} {' and '.join(map(str, axes))}" if axes else ""


def is_array_type(kind: type) -> bool:
    return kind is OnDevice or ("numpy" in sys.modules and issubclass(kind, np.ndarray))


def view_of_array(array: Elements, dtype: str = "", device: str = "") -> TensorView:
    if isinstance(array, OnDevice):
        return TensorView(Spec(array.dtype, array.shape), array, device=device)
    spec = Spec(dtype or _dtype_name(array), array.shape)
    # np.ma is itself imported lazily, so a masked array proves that it is loaded.
    if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
        masked = int(np.ma.getmaskarray(array).sum()) if array.dtype.names is None else 0
        if masked:
            parts = {"data": np.asarray(array.data), "mask": np.ma.getmaskarray(array)}
            return TensorView(spec, np.asarray(array.compressed()), f"{masked} masked", parts=parts)
    return TensorView(spec, np.asarray(array), device=device)


def write_through(view: TensorView, elements: Array) -> bool:
    """Into memory that its framework only lends for reading."""
    target = view.elements
    if not isinstance(target, np.ndarray) or not target.flags.c_contiguous or view.device:
        return False
    ctypes.memmove(target.ctypes.data, elements.tobytes(), target.nbytes)
    return True


def portable(array: Array) -> Array:
    """Widened without loss if its type, such as bfloat16, is one that plain NumPy cannot read back."""
    if array.dtype.isbuiltin != 2:
        return array
    name = array.dtype.name
    return array.astype(np.complex64 if "complex" in name else np.float32 if "float" in name else np.int8)


def _dtype_name(array: Array) -> str:
    if array.dtype.names is not None:
        return "struct"
    return {"U": "str", "T": "str", "S": "bytes"}.get(array.dtype.kind, array.dtype.name)

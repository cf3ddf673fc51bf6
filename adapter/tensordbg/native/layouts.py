"""Where the frameworks' C++ tensors keep their elements.

A library's debug information leaves these classes out, and calling their methods would run the program. So
this knows their layout on 64-bit Linux, and accepts it only if the sizes give the number of elements.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass

from tensordbg.native import memory

_TORCH_TYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]))
_TORCH_TYPES |= {
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    27: "uint16",
    28: "uint32",
    29: "uint64",
}
_TENSORFLOW_TYPES = dict(enumerate(["float32", "float64", "int32", "uint8", "int16", "int8"], 1))
_TENSORFLOW_TYPES |= {8: "complex64", 9: "int64", 10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128"}
_TENSORFLOW_TYPES |= {19: "float16", 22: "uint32", 23: "uint64"}
# Of `TensorImpl::sizes_and_strides_`, which has moved between versions.
_TORCH_SIZES = (56, 64)
_MOST_AXES, _MOST_INLINE_AXES = 64, 5


class Unreadable(Exception):
    """The message stands in for the value."""


@dataclass(frozen=True, slots=True)
class Layout:
    dtype: str
    shape: tuple[int, ...]
    address: int
    # In elements. None for the order of C.
    strides: tuple[int, ...] | None = None
    offset: int = 0
    # Of the allocation, in bytes, if that is known.
    room: int | None = None
    device: str = ""


def _fields(process: int, address: int, kinds: str) -> tuple[int, ...]:
    return struct.unpack(f"={kinds}", memory.read(process, address, struct.calcsize(f"={kinds}")))


def _of_torch(process: int, address: int) -> Layout:
    [tensor] = _fields(process, address, "Q")
    [storage] = _fields(process, tensor + 16, "Q")
    if not storage:
        raise Unreadable("undefined, or not dense")
    data, room = _fields(process, storage + 16, "Q24xq")
    for start in _TORCH_SIZES:
        rank, *inline, offset, count, kind, device, index, has_device = _fields(
            process, tensor + start, "Q12qHbbB"
        )
        if rank > _MOST_AXES or has_device != 1:
            continue
        is_inline = rank <= _MOST_INLINE_AXES
        both = (
            (*inline[:rank], *inline[_MOST_INLINE_AXES:][:rank])
            if is_inline
            else _fields(process, inline[0], f"{2 * rank}q")
        )
        if math.prod(both[:rank]) == count and min((offset, *both)) >= 0:
            where = {0: "", 1: f"cuda:{index}"}.get(device, "another device")
            return Layout(_named(_TORCH_TYPES, kind), both[:rank], data, both[rank:], offset, room, where)
    raise OSError


def _of_tensorflow(process: int, address: int) -> Layout:
    kind, rank, tag, count, buffer = _fields(process, address + 13, "BBBqQ")
    if tag == 2:
        [vector] = _fields(process, address, "Q")
        is_allocated, allocation = _fields(process, vector, "QQ")
        shape = _fields(process, allocation if is_allocated & 1 else vector + 8, f"{rank}q")
    else:
        shape = _fields(process, address, f"{rank}{'I' if tag else 'H'}")
    if tag > 2 or math.prod(shape) != count:
        raise OSError
    if count and not buffer:
        raise Unreadable("not allocated")
    return Layout(
        _named(_TENSORFLOW_TYPES, kind), shape, _fields(process, buffer + 16, "Q")[0] if count else 0
    )


def _named(types: dict[int, str], number: int) -> str:
    if number not in types:
        raise Unreadable("of a type that cannot be read here")
    return types[number]


# By the name of the class. Each raises OSError for memory that holds no such tensor.
READERS: dict[str, Callable[[int, int], Layout]] = {
    **dict.fromkeys(
        ("at::Tensor", "at::TensorBase", "torch::Tensor", "torch::autograd::Variable"), _of_torch
    ),
    "tensorflow::Tensor": _of_tensorflow,
}

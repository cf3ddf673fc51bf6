"""Reads the files that MindSpore's `Print` wrote to `print_file_path`: protobuf messages, end to end."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from tensordbg.graph.run import Tensor
from tensordbg.recordings.building import RunBuilder
from tensordbg.recordings.contents import Contents, Entry, lazy_tensor
from tensordbg.store.recording_folder import BadRecording
from tensordbg.tensors.lazy import Array
from tensordbg.tensors.view import Spec

# Each value is field 1 of a `Print`, so it begins with this byte and its length.
TAG = b"\n"
_TYPES = {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"}
_TYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_UNLABELLED = "print"


def read(path: Path) -> Contents:
    contents, values = Contents(path), list[tuple[str, Tensor | None]]()
    label, is_unused = _UNLABELLED, False
    try:
        with open(path, "rb") as file:
            for start, size in _frames(file):
                value = _parse(file.read(size))
                if value.HasField("tensor"):
                    load = functools.partial(_elements, path, start, size)
                    values.append((label, lazy_tensor(label, _spec(value.tensor), load)))
                else:
                    values += [(label, None)] * is_unused
                    label = value.desc.decode(errors="replace")
                is_unused = not value.HasField("tensor")
    except ValueError as problem:
        if not values:
            raise BadRecording(f"{path} is not a whole MindSpore print file: {problem}.") from None
        contents.complain(f"{path} is cut off or damaged: {problem}. What comes before is shown.")
    builder = RunBuilder(1, path.name)
    for name, tensor in values + [(label, None)] * is_unused:
        builder.add((0, name), "Print", [tensor] if tensor else [])
    contents.entries.append(Entry(1, path.name, "logged", builder.finish))
    return contents


def _frames(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Each value's offset and size. The library can parse only a whole message, in memory."""
    end = os.fstat(file.fileno()).st_size
    while (start := file.tell()) < end:
        head = file.read(11)
        count = next((n for n, byte in enumerate(head[1:], 1) if byte < 0x80), 0)
        if not head.startswith(TAG) or not count:
            raise ValueError(f"no record begins at byte {start:,}")
        size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(head[1 : count + 1]))
        if size > (left := end - file.seek(start + 1 + count)):
            raise ValueError(f"the record at byte {start:,} claims {size:,} bytes, and {left:,} are left")
        yield file.tell(), size


def _parse(data: bytes) -> Any:
    try:
        value = _value_class().FromString(data)
    except message.DecodeError:
        value = None
    if value is None or value.HasField("desc") == value.HasField("tensor"):
        raise ValueError("a record is neither a string nor a tensor")
    return value


def _spec(tensor: Any) -> Spec:
    dtype, shape = tensor.tensor_type.decode(errors="replace").lower(), tuple(tensor.dims)
    if dtype not in _TYPES:
        raise ValueError(f"a tensor has the unknown type {dtype[:40]!r}")
    shape = () if shape == (0,) and tensor.tensor_content else shape
    size = math.prod(shape) * (2 if dtype == "bfloat16" else np.dtype(dtype).itemsize)
    if size != len(tensor.tensor_content) or min(shape, default=0) < 0:
        raise ValueError(f"a tensor's shape claims {size:,} bytes, and it has {len(tensor.tensor_content):,}")
    return Spec(dtype, shape)


def _elements(path: Path, start: int, size: int) -> Array:
    try:
        with open(path, "rb") as file:
            file.seek(start)
            tensor = _parse(file.read(size)).tensor
        spec: Any = _spec(tensor)
    except (OSError, ValueError) as error:
        raise BadRecording(f"{path} has changed since it was opened: {error}.") from None
    if spec.dtype == "bfloat16":
        bits = np.frombuffer(tensor.tensor_content, "<u2").astype(np.uint32) << 16
        return bits.view(np.float32).reshape(spec.shape)
    return np.frombuffer(tensor.tensor_content, spec.dtype).reshape(spec.shape)


@functools.cache
def _value_class() -> Any:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="print.proto"), descriptor_pb2.FieldDescriptorProto
    once: Any = {"label": kinds.LABEL_OPTIONAL, "type": kinds.TYPE_BYTES}
    tensor, value = file.message_type.add(name="Tensor"), file.message_type.add(name="Value")
    tensor.field.add(name="dims", number=1, label=kinds.LABEL_REPEATED, type=kinds.TYPE_INT64)
    tensor.field.add(name="tensor_type", number=2, **once)
    tensor.field.add(name="tensor_content", number=3, **once)
    value.field.add(name="desc", number=1, **once)
    value.field.add(name="tensor", number=2, **once | {"type": kinds.TYPE_MESSAGE, "type_name": ".Tensor"})
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Value"))

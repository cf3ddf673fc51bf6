"""Arrays one after another in a file, each in NumPy's own format. Each is found by its offsets."""

import itertools
import math
import mmap
import os
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from tensordbg.store.recording_folder import BadRecording
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.view import TensorView, portable

Json = dict[str, Any]
# Each mapping holds a file descriptor, so only large arrays get one.
_MOST_READ = 16 << 20


def append_view(file: IO[bytes], view: TensorView, parts: dict[str, TensorView]) -> Json:
    """Returns where its elements are, with the rest of what a summary shows."""
    found = _append_elements(file, np.asarray(view.elements)) if view.elements is not None else {}
    found |= {"dtype": view.spec.dtype, "shape": view.spec.shape}
    found |= {"note": view.note, "device": view.device, "remark": view.remark}
    found["parts"] = {name: append_view(file, part, {}) for name, part in parts.items()}
    return {key: value for key, value in found.items() if value or key == "shape"}


def read_elements(path: Path, value: Json) -> Array:
    array = _read(path, value["at"])
    if "lengths" not in value:
        return array
    lengths, data = _read(path, value["lengths"]), array.tobytes()
    if lengths.sum() != len(data):
        raise BadRecording(f"{path} is damaged: the lengths of some strings do not add up.")
    ends = itertools.accumulate(lengths.reshape(-1).tolist(), initial=0)
    strings = np.empty(lengths.size, object)
    strings[:] = [data[start:end] for start, end in itertools.pairwise(ends)]
    return strings.reshape(lengths.shape)


def end_of(value: Json) -> int:
    """How long the file has to be for all of the value."""
    own = (int(value[key][1]) for key in ("at", "lengths") if key in value)
    return max((*own, *map(end_of, value.get("parts", {}).values())), default=0)


def _append_elements(file: IO[bytes], array: Array) -> Json:
    if array.dtype.kind not in "OT":
        return {"at": _append(file, portable(array))}
    # NumPy's own type for bytes drops the zeros at their end.
    strings = [each if isinstance(each, bytes) else str(each).encode() for each in array.reshape(-1).tolist()]
    lengths = np.array(list(map(len, strings)), np.int64).reshape(array.shape)
    data = np.frombuffer(b"".join(strings), np.uint8)
    return {"at": _append(file, data), "lengths": _append(file, lengths)}


def _append(file: IO[bytes], array: Array) -> Sequence[int]:
    start, array = file.tell(), np.asarray(array, order="C")
    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
    # Unlike `tofile`, this says why a write has failed.
    file.write(array.reshape(-1).view(np.uint8).data)
    return start, file.tell()


def _read(path: Path, offsets: Sequence[int]) -> Array:
    try:
        start, end = offsets
        with open(path, "rb") as file:
            file.seek(start)
            np.lib.format.read_magic(file)
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
            size, offset = math.prod(shape) * dtype.itemsize, file.tell()
            room = min(end, os.fstat(file.fileno()).st_size) - offset
            if dtype.hasobject or is_fortran:
                raise ValueError("an array is of a kind that is never written")
            if not 0 <= size <= room:
                raise ValueError(f"an array's header claims {size:,} bytes, and only {room:,} are there")
            if size <= _MOST_READ:
                return np.ndarray(shape, dtype, file.read(size))
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), offset)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise BadRecording(f"{path} is damaged: {error}.") from None
    except OSError as error:
        raise BadRecording(f"Cannot read {path}: {error.strerror}.") from None

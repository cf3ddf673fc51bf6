"""Arrays on disk for as long as something refers to them. The files have no name, so none is left behind."""

import mmap
import tempfile
import weakref
from pathlib import Path
from typing import IO

from tensordbg.store import files
from tensordbg.tensors.lazy import Array, np

# Each mapping holds a file descriptor, so many arrays share one.
_SEGMENT = 256 << 20
_ALIGNMENT = 64


class Spill:
    def __init__(self, state_folder: Path) -> None:
        self._state_folder = state_folder
        self._segment: tuple[IO[bytes], mmap.mmap] | None = None
        self._offset = 0
        self.size = 0

    def add(self, array: Array) -> Array:
        """Raises OSError, as when the disk is full."""
        if not self._segment or self._offset + array.nbytes > len(self._segment[1]):
            self._segment, self._offset = self._open(max(array.nbytes, _SEGMENT)), 0
        file, mapping = self._segment
        # Not through the mapping, where a full disk would be a crash.
        file.seek(self._offset)
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.flush()
        stored = np.ndarray(array.shape, array.dtype, mapping, self._offset)
        self._offset += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        self.size += array.nbytes
        return stored

    def _open(self, size: int) -> tuple[IO[bytes], mmap.mmap]:
        file = tempfile.TemporaryFile(dir=files.prepare(self._state_folder))  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.truncate(size)
        return file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)

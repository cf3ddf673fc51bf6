"""The process's memory, read directly, which is much quicker than through gdb."""

import contextlib
import ctypes
import mmap
import os
import re
import signal
from pathlib import Path
from typing import NamedTuple

_MAPPING = re.compile(
    rb"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ +(/.*?)(?: \(deleted\))?$(?:.|\n)*?^Anonymous: +(\d+)", re.MULTILINE
)
_PLAIN_MAPPING = re.compile(rb"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ +(/.*?)(?: \(deleted\))?$()", re.MULTILINE)
_PAGE, _MOST_AT_ONCE = 4096, 1 << 30


class Code(NamedTuple):
    """A part of a file that is mapped for executing."""

    addresses: range
    offset: int
    path: str
    is_changed: bool


def read(process: int, address: int, size: int) -> mmap.mmap | bytes:
    """Raises OSError unless all of it is there."""
    if not size:
        return b""
    # Unlike /proc's `mem`, this copies once; and unlike a bytearray, the buffer is not cleared first.
    found, pair = mmap.mmap(-1, size, mmap.MAP_PRIVATE), ctypes.c_size_t * 2
    with contextlib.suppress(OSError):
        found.madvise(mmap.MADV_HUGEPAGE)
    here = ctypes.addressof(ctypes.c_char.from_buffer(found))
    for start in range(0, size, _MOST_AT_ONCE):
        count, one = min(size - start, _MOST_AT_ONCE), ctypes.c_ulong(1)
        local, remote = pair(here + start, count), pair(address + start, count)
        if ctypes.CDLL(None).process_vm_readv(process, local, one, remote, one, ctypes.c_ulong(0)) != count:
            raise OSError(f"Cannot read {size} bytes at {address:#x}")
    return found


def mapped_code(process: int, with_changes: bool = False) -> list[Code]:
    name, pattern = ("smaps", _MAPPING) if with_changes else ("maps", _PLAIN_MAPPING)
    return [
        Code(range(int(start, 16), int(end, 16)), int(offset, 16), os.fsdecode(path), bool(int(changed or 0)))
        for start, end, offset, path, changed in pattern.findall(Path(f"/proc/{process}/{name}").read_bytes())
    ]


def recover(process: int) -> None:
    """A gdb that is killed leaves its breakpoints in the code, where the next one would end the process."""
    with contextlib.suppress(OSError):
        try:
            os.kill(process, signal.SIGSTOP)
            for code in mapped_code(process, with_changes=True):
                if code.is_changed:
                    with contextlib.suppress(OSError):
                        _remove_breakpoints(process, code)
        finally:
            os.kill(process, signal.SIGCONT)


def _remove_breakpoints(process: int, code: Code) -> None:
    """Other differences from the file are left, since a library may have patched itself."""
    trap = b"\x00\x00\x20\xd4" if os.uname().machine == "aarch64" else b"\xcc"
    with open(code.path, "rb") as file, open(f"/proc/{process}/mem", "r+b", buffering=0) as memory:
        file.seek(code.offset)
        for page in code.addresses[::_PAGE]:
            original = file.read(_PAGE)
            present = os.pread(memory.fileno(), len(original), page)
            for start in range(0, len(original), len(trap)) if present != original else ():
                if present.startswith(trap, start):
                    os.pwrite(memory.fileno(), original[start : start + len(trap)], page + start)

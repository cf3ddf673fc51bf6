"""Reading what an index names. A folder can come from anyone, and name any path."""

import contextlib
import os
import stat
from pathlib import Path

from pygls import uris

from tensordbg.store.files import read_text

Stamp = tuple[int, int, int] | None
# Of a source. Following an edit through a longer one would hold up each keystroke.
LONGEST_TEXT = 2 << 20


def path_of(uri: str) -> str | None:
    """None for what is not a file, such as an unsaved buffer or a notebook's cell."""
    return uris.to_fs_path(uri.replace("file://localhost/", "file:///", 1))


def stamp_of(path: Path) -> Stamp:
    """None unless it is a plain file: reading a pipe or a device may never end."""
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return status.st_ino, status.st_mtime_ns, status.st_size
    return None


def fits(stamp: Stamp, most_bytes: int) -> bool:
    return stamp is not None and stamp[2] <= most_bytes


def source(path: str) -> str:
    return read_text(path) if fits(stamp_of(Path(path)), LONGEST_TEXT) else ""


def is_own_folder(path: Path) -> bool:
    """On Windows, whether it exists."""
    with contextlib.suppress(OSError, ValueError):
        owner = os.lstat(path).st_uid
        return not hasattr(os, "geteuid") or owner == os.geteuid()
    return False

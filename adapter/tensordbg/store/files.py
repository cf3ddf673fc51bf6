"""Reading sources, and writing files so that nobody ever reads half of one."""

import contextlib
import functools
import os
import tokenize
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

STATE_FOLDER = ".tensordbg"


@functools.cache
def canonical(path: str) -> str:
    """Equal for all spellings of one file's path."""
    return os.path.normcase(os.path.realpath(path))


def read_text(path: str) -> str:
    """A source file, as Python reads it. Empty if it cannot be read."""
    with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(path) as file:
        return file.read()
    return ""


def make_private(folder: Path) -> None:
    """Makes it if need be. Only its owner can then reach what is in it."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077 and not folder.is_symlink():
        # Some file systems have no rights to set, and say so in other ways.
        with contextlib.suppress(NotImplementedError, PermissionError):
            folder.chmod(0o700)


def prepare(state_folder: Path, *parts: str) -> Path:
    """Makes a folder within the state folder, which is private and ignores itself in git."""
    make_private(state_folder)
    folder = state_folder.joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    if not (ignore := state_folder / ".gitignore").exists():
        ignore.write_text("*\n")
    return folder


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """What is written takes the path's place at the end, or else is thrown away."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)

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


def prepare(state_folder: Path, *parts: str) -> Path:
    """Makes a folder within the state folder, which ignores itself in git."""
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

"""A recording's folder: claiming one, adding to it within a budget, and staying inside it."""

import contextlib
import hashlib
import io
import itertools
import json
import os
import re
import tokenize
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import tensordbg
from tensordbg.store import files

FORMAT, VERSION = "tensordbg recording", 1
HEADER, JOURNAL, LOGGED = "recording.json", "journal.jsonl", "logged.arrays"


class BadRecording(Exception):
    """Its message names the cause."""


def claim(wanted: str) -> Path:
    """Makes a new recording. If there is one already, the new one goes beside it."""
    first = Path(os.path.abspath(os.path.expanduser(wanted)))
    header = json.dumps({"format": FORMAT, "version": VERSION, "by": tensordbg.__version__})
    try:
        if first.exists() and not (
            first.is_dir() and ((first / HEADER).exists() or not any(first.iterdir()))
        ):
            raise BadRecording(f"Cannot record into {wanted}: it holds something else. Name a new folder.")
        first.mkdir(0o700, parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = first if number == 1 else first.with_name(f"{first.name}-{number}")
            # Each step fails if another process has been quicker.
            with contextlib.suppress(FileExistsError):
                folder.mkdir(0o700, exist_ok=number == 1)
                with open(folder / HEADER, "x") as file:
                    file.write(f"{header}\n")
                files.make_private(folder)
                break
    except OSError as error:
        raise BadRecording(f"Cannot record into {wanted}: {error.strerror}.") from None
    return folder


def within(folder: Path, name: str | Path) -> Path:
    """Refuses a name or a link that leads out of the folder, and a pipe or a device."""
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(folder):
        raise BadRecording(f"{folder} is refused: {name} leads out of it.")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise BadRecording(f"{folder} is refused: {name} is not a plain file.")
    return path


def run_files(number: int) -> tuple[str, str]:
    return f"runs/{number}.json", f"runs/{number}.arrays"


def copy_source(folder: Path, path: str, text: str) -> str:
    """Returns the copy's name within the folder."""
    digest = hashlib.sha256(ascii((path, text)).encode()).hexdigest()[:8]
    base = re.sub(r'[<>:"|?*\x00-\x1f]|^\.*$', "_", re.split(r"[/\\]", path)[-1])
    name, encoding = f"sources/{digest}/{base}", "utf-8"
    with contextlib.suppress(SyntaxError):
        encoding = tokenize.detect_encoding(io.BytesIO(text.encode(errors="replace")).readline)[0]
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode(encoding, "replace"))
    return name


class Folder:
    """The journal names only files that are whole, so the process may be killed at any moment."""

    def __init__(self, path: Path, budget: int) -> None:
        self.path = path
        self.room = budget
        self._new_number = itertools.count(1).__next__
        # Oldest first, the numbers of the files that may go, with their sizes.
        self._spare: deque[tuple[int, int]] = deque()
        self._is_torn = False

    def note(self, record: Mapping[str, Any]) -> None:
        line = f"{chr(10) * self._is_torn}{json.dumps(record)}\n".encode()
        self._is_torn = True
        with open(self.path / JOURNAL, "ab") as file:
            file.write(line)
        self._is_torn = False

    def make_room(self, size: int) -> None:
        while size > self.room and self._spare:
            number, freed = self._spare.popleft()
            self.note({"kind": "dropped", "file": number})
            self._remove(number)
            self.room += freed

    @contextlib.contextmanager
    def new_run(self, record: Mapping[str, Any], may_go: bool) -> Iterator[tuple[int, IO[bytes], IO[bytes]]]:
        """Gives its number, and the files for its description and its arrays."""
        number = self._new_number()
        (self.path / "runs").mkdir(exist_ok=True)
        try:
            description, arrays = (self.path / name for name in run_files(number))
            with open(description, "xb") as first, open(arrays, "xb") as second:
                yield number, first, second
                size = first.tell() + second.tell()
            self.note({"kind": "kept", "file": number, **record})
        except BaseException:
            self._remove(number)
            raise
        self.room -= size
        self._spare += [(number, size)] * may_go

    @contextlib.contextmanager
    def log(self) -> Iterator[IO[bytes]]:
        with open(self.path / LOGGED, "ab") as file:
            start = file.tell()
            yield file
            self.room -= file.tell() - start

    def _remove(self, number: int) -> None:
        for name in run_files(number):
            (self.path / name).unlink(missing_ok=True)

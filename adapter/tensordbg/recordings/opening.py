"""Tells the formats apart, and opens any of them."""

import importlib.util
import os
from pathlib import Path
from typing import Literal

from tensordbg.recordings import own_format
from tensordbg.recordings.contents import Contents
from tensordbg.store.recording_folder import HEADER, JOURNAL, BadRecording, within

Format = Literal["own", "tfdbg", "Debugger V2", "print"]
NEED_TENSORFLOW = ("tfdbg", "Debugger V2")
_MOST_NAMED = 8


def identify(given: str | os.PathLike[str]) -> tuple[Format, Path]:
    """Quickly, and without TensorFlow."""
    path = Path(os.path.realpath(os.path.expanduser(given)))
    path = path.parent if path.name == HEADER else path
    try:
        if not path.exists():
            raise BadRecording(f"{given} does not exist.")
        children = f"*/{HEADER}" if (path / HEADER).exists() else f"rank-*/{HEADER}"
        if path.is_dir() and not (path / JOURNAL).exists() and (inner := sorted(path.glob(children))):
            names = ", ".join(os.path.join(given, each.parent.name) for each in inner[:_MOST_NAMED])
            raise BadRecording(f"{given} holds a recording for each process. Name one of them: {names}")
        if (path / HEADER).exists():
            own_format.check_header(path)
            return "own", path
        if path.is_dir() and _tfdbg_runs(path):
            return "tfdbg", path
        if path.is_dir() and any(path.glob("tfdbg_events.*.metadata")):
            return "Debugger V2", path
        if path.is_file():
            with open(path, "rb") as file:
                if file.read(1) == b"\n":
                    return "print", path
    except OSError as error:
        raise BadRecording(f"Cannot read {given}: {error.strerror}.") from None
    raise BadRecording(
        f"{given} is not a recording, a tfdbg dump, a Debugger V2 folder or a MindSpore print file."
    )


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def open_contents(given: str | os.PathLike[str]) -> Contents:
    kind, path = identify(given)
    if kind == "own":
        return own_format.read(path)
    if kind == "print":
        from tensordbg.recordings import print_files

        return print_files.read(path)
    if not has_tensorflow():
        raise BadRecording(f"{given} was written by {kind}, and reading it needs a Python with TensorFlow.")
    # TensorFlow's readers follow any link.
    for each in path.rglob("*"):
        within(path, each)
    from tensordbg.recordings import debugger_v2, tfdbg_dumps

    try:
        return tfdbg_dumps.read(path, _tfdbg_runs(path)) if kind == "tfdbg" else debugger_v2.read(path)
    except Exception as error:
        raise BadRecording(f"{given} is damaged: {type(error).__name__}: {error}") from None


def _tfdbg_runs(path: Path) -> list[Path]:
    """A dumping wrapper makes a folder for each run, named by its time."""
    devices = [*path.glob("_tfdbg_device_*"), *path.glob("run_*/_tfdbg_device_*")]
    return sorted({each.parent for each in devices})

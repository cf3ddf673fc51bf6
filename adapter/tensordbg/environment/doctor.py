"""Explains the set-up: what was found, and how to mend what is wrong."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import tensordbg
from tensordbg.environment import editor, interpreter
from tensordbg.runtimes.support import SUPPORTED, release
from tensordbg.store.files import STATE_FOLDER

_NEWEST_PYTHON, _OLDEST_NUMPY, _OLDEST_GDB = (3, 15), (1, 26), 11
_TESTED_PLATFORM = "Linux on x86_64"
_SECONDS_FOR_GDB = 30


class Level(StrEnum):
    OK = "ok"
    # Untested, or needed by only one feature.
    NOTE = "note"
    PROBLEM = "problem"


class Finding(NamedTuple):
    level: Level
    text: str


def examine(
    python: str | None, editor_name: str | None, editor_arguments: Sequence[str]
) -> Iterator[Finding]:
    yield _tensordbg()
    yield _platform()
    try:
        yield from _interpreter(interpreter.locate(python or interpreter.default()))
    except interpreter.Unusable as problem:
        text = str(problem).replace(' ("python")', "")
        yield Finding(Level.PROBLEM, f"{text} Name the model's interpreter with --python.")
    yield _state_folder(Path(STATE_FOLDER).absolute())
    yield _native()
    yield from _editors(editor_name, editor_arguments)


def _tensordbg() -> Finding:
    text = f"tensordbg {tensordbg.__version__} is in {sys.executable}"
    # There is no pin when it runs from a clone without being installed.
    needs = (
        need for each in importlib.metadata.distributions(name="tensordbg") for need in each.requires or ()
    )
    pin = next((need for need in needs if need.startswith("debugpy")), "debugpy")
    found = next((each.version for each in importlib.metadata.distributions(name="debugpy")), None)
    if found and pin in ("debugpy", f"debugpy=={found}"):
        return Finding(Level.OK, f"{text}, with debugpy {found}.")
    has = f"debugpy {found}" if found else "no debugpy"
    return Finding(Level.PROBLEM, f"{text}, with {has}. Run: {_pip(sys.executable, pin)}")


def _platform() -> Finding:
    name = f"{platform.system()} on {platform.machine()}"
    if name == _TESTED_PLATFORM:
        return Finding(Level.OK, f"{name}.")
    return Finding(Level.NOTE, f"{name} is untested. tensordbg is tested with {_TESTED_PLATFORM}.")


def _interpreter(python: str) -> Iterator[Finding]:
    version = interpreter.version([python])
    text = f"The model's interpreter is {python}, Python {_dotted(version)}."
    if version < interpreter.OLDEST_PYTHON:
        raise interpreter.Unusable(
            f"{text} Debugging graphs needs Python {_dotted(interpreter.OLDEST_PYTHON)} or newer."
        )
    if version[:2] > _NEWEST_PYTHON:
        yield Finding(Level.NOTE, f"{text} The newest that was tested is {_dotted(_NEWEST_PYTHON)}.")
    else:
        yield Finding(Level.OK, text)
    yield _numpy(python)
    yield from _frameworks(python)


def _numpy(python: str) -> Finding:
    found = interpreter.versions_of(python, "numpy").get("numpy")
    if found and release(found) >= _OLDEST_NUMPY:
        return Finding(Level.OK, f"NumPy {found}")
    has, oldest = f"NumPy {found}" if found else "no NumPy", _dotted(_OLDEST_NUMPY)
    advice = _pip(python, f"numpy>={oldest}")
    return Finding(Level.PROBLEM, f"It has {has}, and showing tensors needs {oldest} or newer. Run: {advice}")


def _frameworks(python: str) -> Iterator[Finding]:
    found = interpreter.frameworks(python)
    for support, installed in found:
        remark = support.remark(installed)
        level = Level.PROBLEM if support.is_too_old(installed) else Level.NOTE if remark else Level.OK
        yield Finding(level, remark or f"{support.title} {installed}")
    if not found:
        names = ", ".join(support.distributions[0] for support in SUPPORTED)
        yield Finding(
            Level.PROBLEM,
            f"It has no supported framework ({names}). Activate the model's environment, or name its "
            "interpreter with --python.",
        )


def _state_folder(folder: Path) -> Finding:
    try:
        # Permissions alone do not tell of a full disk, or of a file in the folder's place.
        with tempfile.TemporaryFile(
            buffering=0, dir=folder if os.path.lexists(folder) else folder.parent
        ) as file:
            file.write(b" ")
    except OSError as error:
        return Finding(
            Level.PROBLEM,
            f"{folder} cannot be written ({error.strerror}), so lines will not show their nodes. "
            "Delete what has that name, or work in a folder that you can write to.",
        )
    return Finding(Level.OK, f"{folder} can be written.")


def _native() -> Finding:
    needs = "Breakpoints in C++ and CUDA need"
    if sys.platform != "linux":
        return Finding(Level.NOTE, f"{needs} Linux.")
    if not (gdb := shutil.which("gdb")):
        return Finding(Level.NOTE, f"{needs} gdb, which is not on PATH. Install it, as with: apt install gdb")
    version = re.match(r"GNU gdb .*?(\d+)\.\d[^\s)]*\n", _gdb(gdb, "--version").stdout)
    if not version or int(version[1]) < _OLDEST_GDB:
        state = f"is version {version[1]}" if version else "does not run"
        return Finding(Level.NOTE, f"{needs} gdb {_OLDEST_GDB} or newer, and {gdb} {state}. Install another.")
    # Yama, seccomp and SELinux can each forbid it, so only a try tells.
    if _gdb(gdb, "--readnever", "-ex", "starti", "--args", sys.executable).returncode:
        return Finding(
            Level.NOTE,
            f"{needs} ptrace, and {gdb} may not use it. Start a container with --cap-add SYS_PTRACE, and see "
            "that `sysctl kernel.yama.ptrace_scope` gives 0 or 1.",
        )
    return Finding(Level.OK, f"{gdb} is version {version[1]}, and may use ptrace.")


def _gdb(gdb: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [gdb, "--nx", "--batch", *arguments]
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_FOR_GDB,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return subprocess.CompletedProcess(command, 1, "")


def _editors(name: str | None, arguments: Sequence[str]) -> list[Finding]:
    try:
        editor.require_bundle()
        findings = [_editor(path, arguments) for path in editor.find(name)]
    except editor.EditorProblem as problem:
        return [Finding(Level.PROBLEM, str(problem))]
    # One editor that works is enough.
    if any(each.level is not Level.PROBLEM for each in findings):
        return [each._replace(level=Level.NOTE) if each.level is Level.PROBLEM else each for each in findings]
    return findings


def _editor(path: str, arguments: Sequence[str]) -> Finding:
    words = ["tensordbg", "install-extension", "--editor", path, *(["--", *arguments] if arguments else [])]
    advice = f"Run: {_command(*words)}"
    try:
        version = editor.extension_version(path, *arguments)
        folder = editor.extension_folder(path, *arguments) if version else None
    except editor.EditorProblem as problem:
        return Finding(Level.PROBLEM, str(problem))
    if version != tensordbg.__version__:
        state = f"has version {version} of" if version else "does not have"
        return Finding(Level.PROBLEM, f"{path} {state} the extension. {advice}")
    if folder and not editor.is_bundled_build(folder):
        return Finding(Level.PROBLEM, f"{path} has the extension of another build of tensordbg. {advice}")
    server = editor.noted_server(folder) if folder else None
    if server and not os.path.exists(server):
        return Finding(Level.PROBLEM, f"The extension in {path} runs {server}, which is gone. {advice}")
    # Not the files themselves: an environment has several names for its interpreter, and all are links.
    if server and not os.path.samefile(os.path.dirname(server), os.path.dirname(sys.executable)):
        return Finding(Level.NOTE, f"The extension in {path} runs the tensordbg in {server}. {advice}")
    return Finding(Level.OK, f"{path} has the extension.")


def _pip(python: str, requirement: str) -> str:
    return _command(python, "-m", "pip", "install", requirement)


def _command(*words: str) -> str:
    """Double quotes work in the shells of Windows too."""
    return " ".join(word if re.fullmatch(r"[-\w./=]+", word) else f'"{word}"' for word in words)


def _dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))

"""Explains the set-up: what was found, and how to mend what is wrong."""

import importlib.metadata
import shutil
import sys
from collections.abc import Iterator
from typing import NamedTuple

import tensordbg
from tensordbg.environment import editor, interpreter
from tensordbg.runtimes.support import SUPPORTED


class Finding(NamedTuple):
    is_fine: bool
    text: str


def examine(python: str | None) -> Iterator[Finding]:
    debugpy = importlib.metadata.version("debugpy")
    yield Finding(True, f"tensordbg {tensordbg.__version__} and debugpy {debugpy}, in {sys.executable}")
    try:
        yield from _interpreter(interpreter.locate(python or interpreter.default()))
    except interpreter.Unusable as problem:
        yield Finding(False, str(problem))
    if sys.platform == "linux":
        found = ", ".join(filter(None, map(shutil.which, ("gdb", "cuda-gdb"))))
        yield Finding(True, f"Native code: {found or 'no gdb on PATH, which only C++ breakpoints need'}.")
    editors = editor.installed_editors()
    if not editors:
        yield Finding(False, f"No editor on PATH: looked for {', '.join(editor.EDITORS)}.")
    yield from map(_editor, editors)


def _interpreter(python: str) -> Iterator[Finding]:
    version = interpreter.version([python])
    text = f"The model's interpreter is {python}, Python {'.'.join(map(str, version))}."
    if version < interpreter.OLDEST_PYTHON:
        yield Finding(False, f"{text} Debugging graphs needs Python 3.11 or newer.")
        return
    yield Finding(True, text)
    found = interpreter.frameworks(python)
    for support, installed in found:
        yield Finding(
            not support.is_too_old(installed), support.remark(installed) or f"{support.title} {installed}"
        )
    if not found:
        commands = " or ".join(f"`{python} -m pip install {s.distributions[0]}`" for s in SUPPORTED)
        yield Finding(False, f"It has no supported framework. Run {commands}, or name another with --python.")


def _editor(path: str) -> Finding:
    try:
        version = editor.extension_version(path)
    except editor.EditorProblem as problem:
        return Finding(False, str(problem))
    if version == tensordbg.__version__:
        return Finding(True, f"{path} has the extension.")
    state = f"has version {version} of" if version else "does not have"
    return Finding(False, f'{path} {state} the extension. Run: tensordbg install-extension --editor "{path}"')

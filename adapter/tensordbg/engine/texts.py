"""The text of each file that the script runs. It is read once, whatever is saved later."""

import functools
import os
import warnings
from collections.abc import Iterator
from types import CodeType

from tensordbg.store.files import read_text


def text_of(path: str) -> str:
    return _read(path)[0]


def line_of(path: str, number: int) -> str:
    return "".join(text_of(path).split("\n")[number - 1 : number])


def is_compiled_from_text(code: CodeType, path: str, started: float) -> bool:
    """False if the file has been saved since the script started, and no longer gives this code."""
    return _read(path)[1] < started or _outline(code) in _outlines(path)


@functools.cache
def _read(path: str) -> tuple[str, float]:
    """With the time of its last change."""
    text = read_text(path)
    return text, os.path.getmtime(path) if text else 0.0


@functools.cache
def _outlines(path: str) -> set[object]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return set(map(_outline, _within(compile(text_of(path), path, "exec", dont_inherit=True))))
    except (SyntaxError, ValueError):
        return set()


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


def _outline(code: CodeType) -> object:
    constants = tuple(repr(each) for each in code.co_consts if isinstance(each, int | float))
    return code.co_firstlineno, code.co_linetable, code.co_code, code.co_names, constants

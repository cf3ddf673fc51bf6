"""Finds the op behind an error in compiling, by running the function's Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensordbg.engine.failures import Attachment, Failure, failure_of
from tensordbg.runtimes.mindspore.uncompiled import repeating

_ATTRIBUTE = "_tensordbg_python"


@dataclass(eq=False)
class _Uncompiled(Attachment):
    python: Callable[[], Any]


def offer(error: BaseException, python: Callable[[], Any] | None) -> None:
    """For an error in compiling. Nothing has run, so the function's Python can show the op that fails."""
    if python:
        vars(error).setdefault(_ATTRIBUTE, _Uncompiled(python))


def post_mortem(error: BaseException) -> Failure | None:
    if not (offered := vars(error).get(_ATTRIBUTE)):
        return None
    try:
        with repeating():
            offered.python()
    except Exception as again:
        return failure_of(again)
    return None

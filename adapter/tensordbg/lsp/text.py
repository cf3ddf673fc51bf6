"""The model's names and strings, as text that no editor takes for anything else."""

import re

from tensordbg.tensors.text import visible

_LONGEST = 200
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
# An escaped character, or else the marks of emphasis and of a link.
_MARKUP = re.compile(r"\\(.)|[*\[]|\]\([^)]*\)")


def printable(text: str) -> str:
    return visible(text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…")


def escaped(text: str) -> str:
    """For Markdown, in which a backslash takes the meaning from any ASCII punctuation."""
    return _PUNCTUATION.sub(r"\\\g<0>", printable(text).strip())


def without_markup(markdown: str) -> str:
    """For Markdown in which all else has been `escaped`."""
    return _MARKUP.sub(r"\1", markdown)

"""`where`, `up` and `down`."""

import os
from collections.abc import Iterator

from tensordbg.commands.output import Line, line
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.session import StackEntry
from tensordbg.commands.syntax import CommandError, Flags, command, count, option
from tensordbg.engine.texts import line_of
from tensordbg.tensors.text import summary

_LEVELS = option("levels", "N", "how many frames", count, nargs="?", default=1)
_MOST_OUTPUTS = 4


@command("where")
def where(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Show the stack: the node, its producers, and then Python's frames."""
    return (_title(level, entry, level == prompt.level) for level, entry in enumerate(prompt.session.stack()))


@command("up", _LEVELS)
def up(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Select an outer frame, in which eval then looks names up."""
    return _select(prompt, flags.levels)


@command("down", _LEVELS)
def down(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Select an inner frame."""
    return _select(prompt, -flags.levels)


def position(prompt: Prompt) -> Iterator[Line]:
    stop = prompt.session.stop
    yield line(stop.description if stop else "Paused in Python", "heading")
    if stop and stop.finding and stop.is_at_culprit:
        yield line(stop.finding.message, "mark")
    yield from _described(prompt) if prompt.session.stack() else ()
    for tensor in stop.cursor.outputs[:_MOST_OUTPUTS] if stop else ():
        yield [(tensor.name, "name"), (f"  {summary(prompt.session.values.view(tensor))}", "")]


def _select(prompt: Prompt, change: int) -> Iterator[Line]:
    level = min(max(prompt.level + change, 0), len(prompt.session.stack()) - 1)
    if level in (prompt.level, -1):
        raise CommandError(f"This is the {'outermost' if change > 0 else 'innermost'} frame.")
    prompt.level = level
    return _described(prompt)


def _described(prompt: Prompt) -> Iterator[Line]:
    frame = prompt.frame
    yield _title(prompt.level, frame, True)
    if span := frame.span:
        yield [(f"{span.line:>6} ", "dim"), (line_of(span.file, span.line).strip(), "")]


def _title(level: int, entry: StackEntry, is_selected: bool) -> Line:
    where = f"  {os.path.basename(entry.span.file)}:{entry.span.line}" if entry.span else ""
    return [
        (f"{'>' if is_selected else ' '} #{level} ", "mark" if is_selected else "dim"),
        (entry.title, "name"),
        (where, ""),
    ]

"""A finding as text for the terminal."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensordbg.jobs.channel import Message
from tensordbg.store.files import read_text
from tensordbg.store.findings import Mention, record_from
from tensordbg.tensors.text import visible

_WIDTH, _MOST_OF_PATH = 100, 12


def of_finding(found: Message) -> Iterator[str]:
    """From what `agent/outcomes.py` has sent."""
    record, values = record_from(found["finding"]), found["values"]
    culprit, rank = record.culprit, "" if found["rank"] is None else f" on rank {found['rank']}"
    when = f"{record.pass_} pass of run {record.run}{rank}"
    yield f"{_where(culprit)}: {record.check} at {culprit.node}, {when}"
    if span := culprit.span:
        lines = read_text(span.file).split("\n")
        yield from (f"{n:>6} | {text}" for n, text in enumerate(lines, 1) if span.line <= n <= span.end_line)
    yield ""
    yield from textwrap.wrap(record.message, _WIDTH, initial_indent="  ", subsequent_indent="  ")
    yield from [""] * bool(values)
    yield from (f"  {role} {name}  {text}" for role, name, text in values)
    path, half = list(map(_step, record.path)), _MOST_OF_PATH // 2
    if len(path) > _MOST_OF_PATH:
        path[half:-half] = [f"    ... {len(path) - _MOST_OF_PATH} more"]
    yield from ["", "  From there to the harm:", *path] if path else ()


def _step(mention: Mention) -> str:
    return f"    {mention.node}  {_where(mention)}"


def _where(mention: Mention) -> str:
    if mention.span is None:
        return "(no source)"
    file = Path(mention.span.file)
    return f"{file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file}:{mention.line}"


def print_lines(lines: Sequence[str]) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(*(visible(line.expandtabs(4)) for line in lines), sep="\n", flush=True)

"""`tensordbg check`: runs the script, and reports how that ended."""

import json
import signal
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensordbg.store.files import read_text
from tensordbg.store.findings import Mention, Record, record_from
from tensordbg.tensors.text import visible
from tensordbg.terminal.starting import CannotStart, Script

CLEAN, FOUND, UNSURE = 0, 1, 3
_WIDTH, _MOST_OF_PATH = 100, 12


def check_script(script: Script, json_path: str | None) -> int:
    """Returns the exit code."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outcome.json")
        command = script.command("tensordbg.agent.check_start", str(path))
        if json_path:
            # Better to fail now than after a night's training.
            _write_json(json_path, [])
        code = _run(command)
        outcome = json.loads(path.read_bytes()) if path.exists() else None
    records = list(map(record_from, outcome["findings"] if outcome else ()))
    if json_path:
        _write_json(json_path, records)
    if outcome and records:
        print_lines(["", *_report(records[0], outcome["values"])])
        return FOUND
    if code or not outcome:
        how = (
            f"was ended by signal {-code}"
            if code < 0
            else f"exited with {code}"
            if code
            else "ended abruptly"
        )
        print_lines([f"tensordbg: No finding, but the script {how}."])
    elif outcome["blind_spots"]:
        print_lines(["tensordbg: No finding, but part of the script went unwatched."])
    else:
        print_lines(["tensordbg: No finding."])
        return CLEAN
    return UNSURE


def _run(command: list[str]) -> int:
    with subprocess.Popen(command) as process:
        # A terminal sends Ctrl-C to the script as well. A cluster's scheduler may signal only us.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
        return process.wait()


def _write_json(path: str, records: Sequence[Record]) -> None:
    listed = [
        {
            "check": each.check,
            "node": each.culprit.node,
            "op": each.op,
            "pass": each.pass_,
            "run": each.run,
            "file": each.culprit.span and each.culprit.span.file,
            "line": each.culprit.line or None,
            "message": each.message,
        }
        for each in records
    ]
    try:
        Path(path).write_text(json.dumps({"findings": listed}, indent=2) + "\n")
    except OSError as error:
        raise CannotStart(f"Cannot write {path}: {error.strerror}.") from None


def _report(record: Record, values: Sequence[Sequence[str]]) -> Iterator[str]:
    culprit = record.culprit
    yield f"{_where(culprit)}: {record.check} at {culprit.node}, {record.pass_} pass of run {record.run}"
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
    print(*(visible(line.expandtabs(4)) for line in lines), sep="\n")

"""`break` and `delete`."""

import os
import re
import sys
from collections.abc import Iterator

from tensordbg.commands.output import Line, line
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.sources import find_file
from tensordbg.commands.syntax import CommandError, Flags, command, count, option
from tensordbg.engine.breakpoints import Breakpoint, LineBreakpoint, NameBreakpoint
from tensordbg.tensors.text import counted

# Apart from debugpy's ids, and from the adapter's.
_FIRST_ID = 1 << 29
_LINE = re.compile(r"(?:(.+\.(?:py|tensordbg-graph)):)?(\d+)")


@command(
    "break",
    option(
        "where", "WHERE", "a node's name, a glob, op:TYPE, FILE:LINE or LINE; with none, list them", nargs="?"
    ),
    option("condition", "if CONDITION", "as in: if np.isnan(out).any()", nargs="?", default=""),
    option("--hits", "COUNT", "which hits stop, as in 5, >5 or %%5", default=""),
    option("--log", "MESSAGE", "print this and go on, as in 'loss {out}' or '{out!save}'", default=""),
    has_expression=True,
)
def set_breakpoint(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Stop at nodes, or at the result of a line."""
    if flags.where is None:
        yield line(counted(len(prompt.breakpoints), "breakpoint"), "heading")
        yield from (
            line(f"{_described(n, p)}, hit {counted(p.hits, 'time')}") for n, p in prompt.breakpoints.items()
        )
        return
    condition = re.fullmatch(r"if\b\s*(.+)|", flags.condition, re.DOTALL)
    if condition is None:
        raise CommandError(f"A condition begins with if: break {flags.where} if {flags.condition}")
    number = prompt.breakpoint_count + 1
    common = {"id": _FIRST_ID + number, "condition": condition[1] or "", "hit_condition": flags.hits}
    common["log_message"] = flags.log
    point: Breakpoint = NameBreakpoint(pattern=flags.where, **common)
    if found := _LINE.fullmatch(flags.where):
        point = LineBreakpoint(path=_file(prompt, found[1]), line=int(found[2]), is_typed=True, **common)
        if point.path.endswith(".py") and not (point.statement and point.statement.operations):
            raise CommandError(f"{point} computes nothing, so it has no node.")
    if point.problem:
        raise CommandError(point.problem)
    if point in prompt.breakpoints.values():
        raise CommandError("That breakpoint is set already.")
    prompt.breakpoint_count, prompt.breakpoints[number] = number, point
    prompt.session.set_breakpoints(list(prompt.breakpoints.values()))
    yield line(_described(number, point))
    yield from [line(point.remark, "mark")] if point.remark else []


@command("delete", option("numbers", "N", "by default, all", count, nargs="*"))
def delete(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Remove breakpoints that `break` has set."""
    numbers = set(flags.numbers or prompt.breakpoints)
    if unknown := numbers - prompt.breakpoints.keys():
        raise CommandError(f"There is no breakpoint {min(unknown)}. `break` lists them.")
    prompt.breakpoints = {n: point for n, point in prompt.breakpoints.items() if n not in numbers}
    prompt.session.set_breakpoints(list(prompt.breakpoints.values()))
    yield line(f"Removed {counted(len(numbers), 'breakpoint')}.")


def _file(prompt: Prompt, given: str | None) -> str:
    if given is None:
        if span := prompt.frame.span:
            return span.file
        raise CommandError("This frame has no file. Name one, as in train.py:12.")
    if prompt.session.player:
        # Its nodes stand in the recording's copy, not in the file of that name.
        return find_file(given, list({p.span.file for stack in prompt.graph.stacks.values() for p in stack}))
    if os.path.isfile(path := os.path.expanduser(given)):
        return os.path.abspath(path)
    running = [entry.span.file for entry in prompt.session.stack() if entry.span]
    loaded = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    for paths in (running, loaded):
        found = {
            path
            for path in paths
            if isinstance(path, str) and path.endswith(os.sep + os.path.normpath(given))
        }
        if len(found) > 1:
            raise CommandError(f"{given} could be {' or '.join(sorted(found)[:3])}.")
        if found:
            return found.pop()
    raise CommandError(f"There is no file {given}.")


def _described(number: int, point: Breakpoint) -> str:
    hits = point.hit_condition and f" --hits {point.hit_condition}"
    log = point.log_message and f" --log {point.log_message!r}"
    return f"Breakpoint {number}: {point}{point.condition and ' if '}{point.condition}{hits}{log}"

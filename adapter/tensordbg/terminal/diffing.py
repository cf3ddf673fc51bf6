"""`tensordbg diff`: compares two recordings, and reports how that came out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from tensordbg.engine.sources import own_line
from tensordbg.engine.texts import line_of
from tensordbg.graph.run import Execution
from tensordbg.recordings.comparing import Comparison, compare
from tensordbg.recordings.contents import ranges
from tensordbg.recordings.opening import open_contents
from tensordbg.tensors.difference import Tolerance
from tensordbg.tensors.text import counted
from tensordbg.terminal.reports import print_lines
from tensordbg.terminal.starting import CannotStart

SAME, DIFFERENT, NOTHING_TO_COMPARE = 0, 1, 3
_MOST_LISTED = 12


def diff(paths: Sequence[str], tolerance: Tolerance, ignored: list[str], runs: tuple[int, int] | None) -> int:
    """Returns the exit code."""
    (a, b), console = map(open_contents, paths), Console(stderr=True)
    try:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Comparing runs")
            comparison = compare(
                a,
                b,
                tolerance,
                ignored,
                runs,
                lambda done, total: progress.update(bar, completed=done, total=total),
            )
    except LookupError as problem:
        raise CannotStart(problem) from None
    print_lines([*a.problems, *b.problems, *_verdict(comparison, paths), *_remarks(comparison, paths)])
    return DIFFERENT if comparison.first else SAME if comparison.tensors else NOTHING_TO_COMPARE


def _verdict(comparison: Comparison, paths: Sequence[str]) -> Iterator[str]:
    amount = f"{counted(comparison.tensors, 'tensor')} in {counted(len(comparison.runs), 'run')}"
    if not (first := comparison.first):
        is_partial = any(comparison.lone_nodes) or any(comparison.lone_runs)
        caveat = " What only one has was not compared." * is_partial
        yield f"Same: compared {amount}.{caveat}" if comparison.tensors else "No tensor to compare."
        yield from ["Record both with --record-runs, or pair two runs with --runs."] * (
            not comparison.tensors
        )
        return
    runs = " against ".join(map(str, dict.fromkeys(first.runs)))
    yield f"Different: first at {first.node} in run {runs}. Compared {amount} up to there."
    yield f"  {first.tensor} {first.how}"
    yield from (f"  Its input {name} differs already, and no node made it." for name in first.inputs)
    for path, execution in zip(paths, first.executions, strict=True):
        yield f"  {path}: {_described(execution)}"
        if site := execution.node.site:
            yield f"{own_line(site.span):>8} | {line_of(site.span.file, own_line(site.span)).strip()}"


def _remarks(comparison: Comparison, paths: Sequence[str]) -> Iterator[str]:
    if comparison.without_value:
        yield f"Not compared, for want of a value: {counted(comparison.without_value, 'tensor')}."
    for path, nodes, runs in zip(paths, comparison.lone_nodes, comparison.lone_runs, strict=True):
        yield from [f"Only {path} has the runs {ranges(sorted(runs))}."] * bool(runs)
        yield from [f"Only {path} has {counted(len(nodes), 'node')}:"] * bool(nodes)
        yield from (f"  {_described(each)}" for each in list(nodes.values())[:_MOST_LISTED])
        yield from [f"  … and {len(nodes) - _MOST_LISTED:,} more"] * (len(nodes) > _MOST_LISTED)


def _described(execution: Execution) -> str:
    node, site = execution.node, execution.node.site
    return f"{node.name} ({node.op})" + (
        f"  {Path(site.span.file).name}:{own_line(site.span)}" if site else ""
    )

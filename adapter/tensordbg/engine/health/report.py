"""The figures as text, for the prompt and the panel alike."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tensordbg.engine.health.figures import Figures, Spread
from tensordbg.engine.health.flags import flags_of
from tensordbg.engine.health.history import History
from tensordbg.engine.health.monitor import Health

HEADING = (
    "run",
    "weight norm",
    "gradient norm",
    "update/weight",
    "zeros w",
    "zeros g",
    "NaN/Inf w",
    "NaN/Inf g",
)


class Row(NamedTuple):
    name: str
    # In the order of the heading.
    numbers: Sequence[float | None]
    cells: Sequence[str]
    flags: Sequence[str]


def rows(history: History) -> list[Row]:
    """Each parameter's latest figures."""
    return _rows(history, history.changes)


@functools.lru_cache(maxsize=1)
def _rows(history: History, changes: int) -> list[Row]:
    """The panel asks twice a second, and the flags read every point."""
    points = {name: series.points for name, series in list(history.parameters.items())}
    return [_row(name, *points[name][-1], flags) for name, flags in flags_of(points).items()]


def course(points: Sequence[tuple[int, Spread]]) -> str:
    (first_run, first), (last_run, last) = points[0], points[-1]
    has_range = last.minimum < last.maximum
    spread = f" ∈[{number(last.minimum)}, {number(last.maximum)}]" * has_range
    spread += f" and {last.nonfinite} NaN or Inf" * bool(last.nonfinite and math.isfinite(last.mean))
    latest = f"{'μ=' * has_range}{number(last.mean)}{spread} in run {last_run}"
    return latest if len(points) == 1 else f"{latest}, from {number(first.mean)} in run {first_run}"


def notes(health: Health, is_recording: bool) -> list[str]:
    if health.guard.broken:
        return ["A fault in tensordbg has ended the measuring."]
    if is_recording:
        return health.notes + ["The recording has no training step."] * (not health.history.parameters)
    waiting = "Figures will show after the next training step."
    return health.notes + [waiting] * (not health.history.parameters)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return (
        f"{value:.4g}" if math.isfinite(value) else "NaN" if math.isnan(value) else f"{'-' * (value < 0)}Inf"
    )


def _row(name: str, run: int, last: Figures, flags: list[str]) -> Row:
    norms = (last.weight_norm, last.gradient_norm, last.update_ratio)
    shares = [None if n is None else n / (last.size or 1) for n in (last.weight_zeros, last.gradient_zeros)]
    counts = (last.weight_nonfinite, last.gradient_nonfinite)
    cells = [
        str(run),
        *map(number, norms),
        *map(_percent, shares),
        *("-" if n is None else str(n) for n in counts),
    ]
    return Row(name, (run, *norms, *shares, *counts), cells, flags)


def _percent(share: float | None) -> str:
    """Only all reads as 100%, and only none as 0%."""
    if share is None or share in (0, 1):
        return "-" if share is None else f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"

"""Training health: the table, and the plots of the curves and of one parameter."""

import math
from collections.abc import Iterable, Sequence

from tensordbg.engine.health import report
from tensordbg.engine.health.history import History
from tensordbg.engine.health.monitor import Health
from tensordbg.tensors.text import visible
from tensordbg.views import Json


def read(health: Health, parameter: str | None, is_recording: bool) -> Json:
    """With None, the plots of every parameter: the panel stays when the script has ended."""
    history, rows = health.history, report.rows(health.history)
    names = [row.name for row in rows]
    flagged = [row.name for row in rows if row.flags]
    chosen = names if parameter is None else [parameter] if parameter in names else (flagged or names)[:1]
    curves = {name: series.points for name, series in list(history.curves.items())}
    return {
        "heading": report.HEADING,
        "rows": [
            {"name": row.name, "cells": row.cells, "numbers": _finite(row.numbers), "flags": row.flags}
            for row in rows
        ],
        "curves": [
            {
                "title": visible(name),
                "pin": name if name in health.pins.all else None,
                "caption": report.course(points) if points else "no value yet",
                "runs": [run for run, _ in points],
                "values": _finite(each.mean for _, each in points),
                "lows": _finite(each.minimum for _, each in points),
                "highs": _finite(each.maximum for _, each in points),
                "badRuns": [run for run, each in points if each.nonfinite],
            }
            for name, points in (curves | {name: curves.get(name, []) for name in health.pins.all}).items()
        ],
        "plots": {name: _plots(history, name) for name in chosen},
        "notes": report.notes(health, is_recording),
    }


def _plots(history: History, name: str) -> list[Json]:
    points = history.parameters[name].points
    figures = [each for _, each in points]
    columns: dict[str, Sequence[float | None]] = {
        "weight norm": [each.weight_norm for each in figures],
        "gradient norm": [each.gradient_norm for each in figures],
        "update/weight": [each.update_ratio for each in figures],
        "zeros in weights": [each.weight_zeros / (each.size or 1) for each in figures],
        "zeros in gradient": [f.gradient_zeros and f.gradient_zeros / (f.size or 1) for f in figures],
    }
    counts = [each.nonfinite for each in figures]
    return [
        {
            "title": title,
            "caption": report.number(values[-1]),
            "runs": [run for run, _ in points],
            "values": _finite(values),
            "badRuns": [
                run for (run, _), n in zip(points, values, strict=True) if n and not math.isfinite(n)
            ],
        }
        for title, values in (columns | ({"NaN and Inf": counts} if any(counts) else {})).items()
    ]


def _finite(numbers: Iterable[float | None]) -> list[float | None]:
    """JSON has no others."""
    return [each if each is not None and math.isfinite(each) else None for each in numbers]

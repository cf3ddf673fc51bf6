"""What looks wrong with each parameter."""

import math
import statistics
from collections.abc import Mapping, Sequence

from tensordbg.engine.health.figures import Figures

Points = Sequence[tuple[int, Figures]]

# A flag rests on this many measured steps.
_STEPS = 3
# Of a gradient's root mean square: beside the largest of any parameter, and on its own.
_VANISHING_SHARE, _VANISHING_SIZE = 1e-6, 1e-7
# Likewise, beside its own median in the first half of its history.
_EXPLODING_FACTOR, _EXPLODING_FROM, _EXPLODING_SIZE = 100, 1, 1e6
# When no weight changes, gradients may be accumulating.
_PATIENT_RUNS = 100


def flags_of(parameters: Mapping[str, Points]) -> dict[str, list[str]]:
    latest = (
        size for points in parameters.values() if (size := _typical(points[-1][1])) and math.isfinite(size)
    )
    small = min(max(latest, default=0) * _VANISHING_SHARE, _VANISHING_SIZE)
    still = {name for name, points in parameters.items() if _never_changes(points)}
    flags = {}
    for name, points in parameters.items():
        is_long = points[-1][0] - points[0][0] >= _PATIENT_RUNS
        is_stuck = name in still and (is_long or len(still) < len(parameters))
        flags[name] = _of_gradient(points, small) + ["never changes"] * is_stuck
    return flags


def _of_gradient(points: Points, small: float) -> list[str]:
    last = points[-1][1]
    if last.nonfinite:
        return ["NaN or Inf"]
    sizes = [size for _, each in points if (size := _typical(each)) is not None and math.isfinite(size)]
    if _typical(last) is None:
        return []
    usual = statistics.median(sizes[: len(sizes) // 2] or sizes)
    if sizes[-1] > _EXPLODING_SIZE or (usual and sizes[-1] > max(_EXPLODING_FACTOR * usual, _EXPLODING_FROM)):
        return ["exploding gradient"]
    if len(sizes) >= _STEPS and max(sizes[-_STEPS:]) <= small:
        return ["vanishing gradient" if max(sizes[-_STEPS:]) else "zero gradient"]
    return []


def _typical(figures: Figures) -> float | None:
    return None if figures.gradient_norm is None else figures.gradient_norm / math.sqrt(figures.size or 1)


def _never_changes(points: Points) -> bool:
    first = points[0][1].weight_norm
    return len(points) >= _STEPS and all(
        each.update_ratio == 0 and each.weight_norm == first for _, each in points
    )

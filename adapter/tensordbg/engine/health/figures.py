"""What is measured of one parameter in one step, and of one pinned tensor."""

import math
from typing import NamedTuple

from tensordbg.tensors.device import Elements, OnDevice
from tensordbg.tensors.difference import subtract
from tensordbg.tensors.statistics import Statistics, kind_of, measure


class Figures(NamedTuple):
    """None is unknown. Norms are Euclidean, and weights are those after the update."""

    size: int
    weight_norm: float
    weight_zeros: int
    weight_nonfinite: int
    gradient_norm: float | None = None
    gradient_zeros: int | None = None
    gradient_nonfinite: int | None = None
    # The norm of the change over that of the weights before it.
    update_ratio: float | None = None

    @property
    def nonfinite(self) -> int:
        return self.weight_nonfinite + (self.gradient_nonfinite or 0)


class Spread(NamedTuple):
    """Of the finite elements."""

    mean: float
    minimum: float
    maximum: float
    nonfinite: int


def figures_of(
    before: Elements, after: "Elements | None", gradient: "Elements | None", scale: float
) -> Figures:
    """A sparse gradient has only its stored elements. It is `scale` times too large."""
    old = measure(before)
    new = old if after is None else measure(after)
    found = Figures(new.size, _norm(new), new.zeros, new.size - new.finite)
    if gradient is not None:
        slopes = measure(gradient)
        found = found._replace(
            gradient_norm=_norm(slopes) / scale,
            gradient_zeros=new.size - slopes.size + slopes.zeros,
            gradient_nonfinite=slopes.size - slopes.finite,
        )
    if after is None or after.shape != before.shape:
        return found
    change = _norm(measure(after.minus(before) if isinstance(after, OnDevice) else subtract(after, before)))  # type: ignore[arg-type]
    # From all zeros, a change has no ratio.
    return found._replace(update_ratio=change / _norm(old) if _norm(old) else None if change else 0.0)


def spread_of(elements: Elements) -> Spread:
    if kind_of(elements) == "other" or not elements.size:
        raise TypeError("it has no numbers")
    found = measure(elements)
    return Spread(found.mean, float(found.minimum), float(found.maximum), found.size - found.finite)


def spread_of_number(number: float) -> Spread:
    return Spread(number, number, number, int(not math.isfinite(number)))


def _norm(found: Statistics) -> float:
    if found.finite < found.size:
        return math.nan if found.nan else math.inf
    return math.sqrt(found.size) * math.hypot(found.mean, found.deviation) if found.size else 0.0

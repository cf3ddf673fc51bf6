"""Where two arrays differ by more than a tolerance, in a few megabytes whatever their size."""

from typing import NamedTuple

from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.statistics import CHUNK, kind_of
from tensordbg.tensors.view import portable

_MOST_SAMPLED = 1 << 12


class Tolerance(NamedTuple):
    relative: float = 1e-4
    absolute: float = 0.0


class Difference(NamedTuple):
    count_: int
    # Of the element that differs most. It is infinite where only one is a number.
    largest: float
    index_: tuple[int, ...]


def difference(a: Array, b: Array, tolerance: Tolerance) -> Difference | None:
    """For one shape. NaNs in the same place are equal, and only floats have a tolerance."""
    ours, theirs = a.reshape(-1), b.reshape(-1)
    kinds = {kind_of(a), kind_of(b)}
    is_inexact = "other" not in kinds and bool(kinds & {"real", "complex"})
    count, largest, where, typical = 0, -1.0, 0, None
    for start in range(0, ours.size, CHUNK):
        x, y = ours[start : start + CHUNK], theirs[start : start + CHUNK]
        unequal = np.flatnonzero((x != y) & ((x == x) | (y == y)))
        if not unequal.size:
            continue
        x, y, gaps = x[unequal], y[unequal], np.full(unequal.size, np.inf)
        if "other" not in kinds:
            x, y = (each.astype(np.complex128 if "complex" in kinds else np.float64) for each in (x, y))
            with np.errstate(all="ignore"):
                gaps = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
        if is_inexact:
            # A sum near zero has the rounding errors of its terms, which are as large as its neighbours.
            typical = _typical(ours) if typical is None else typical
            sizes = np.maximum(np.nan_to_num(np.abs(x), posinf=0), typical)
            is_beyond = gaps > tolerance.absolute + tolerance.relative * sizes
            unequal, gaps = unequal[is_beyond], gaps[is_beyond]
        count += unequal.size
        if unequal.size and gaps.max() > largest:
            largest, where = float(gaps.max()), start + int(unequal[gaps.argmax()])
    return Difference(count, largest, tuple(map(int, np.unravel_index(where, a.shape)))) if count else None


def subtract(a: Array, b: Array) -> Array:
    """In a type that holds the result. An Inf that has stayed gives 0."""
    a, b = (portable(each) for each in (a, b))
    if {kind_of(a), kind_of(b)} <= {"bool", "integer"}:
        found = a.astype(np.int64) - b.astype(np.int64)
        rough = a.astype(np.float64) - b.astype(np.float64) if max(a.itemsize, b.itemsize) == 8 else found
        return np.asarray(found if np.abs(rough).max(initial=0) < 2**62 else rough)
    with np.errstate(all="ignore"):
        found = np.asarray(np.subtract(a, b, dtype=np.result_type(a, b, np.float32)))
    found[a == b] = 0
    return found


def _typical(flat: Array) -> float:
    """The lower quartile of the magnitudes, which a mask of -1e9 over most of them leaves alone."""
    chosen = np.random.default_rng(0).integers(flat.size, size=_MOST_SAMPLED)
    sizes = np.abs((flat if flat.size <= _MOST_SAMPLED else flat[chosen]).astype(np.complex128))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.25, method="lower")) if sizes.size else 0.0

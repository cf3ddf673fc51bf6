"""Exact statistics of an array of any size, in one pass and a few megabytes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensordbg.tensors.lazy import Array, np

Kind = Literal["bool", "integer", "real", "complex", "other"]

# Fits the processor's second-level cache as float64.
CHUNK = 1 << 16
HISTOGRAM_BINS = 5


@dataclass(frozen=True, slots=True)
class Statistics:
    """Counts cover every element; the rest covers the finite ones (for complex, their moduli)."""

    size: int
    nan: int
    positive_inf: int
    negative_inf: int
    zeros: int
    minimum: float
    maximum: float
    mean: float
    deviation: float

    @property
    def finite(self) -> int:
        return self.size - self.nan - self.positive_inf - self.negative_inf


class _Moments(NamedTuple):
    size: int
    base: float
    # Above the base.
    mean: float
    deviation: float


def kind_of(array: Array) -> Kind:
    # By name, because NumPy files bfloat16, float8 and int4 under "void".
    name = array.dtype.name
    if name == "bool":
        return "bool"
    if name.startswith(("int", "uint")):
        return "integer"
    if name.startswith(("float", "bfloat")):
        return "real"
    return "complex" if name.startswith("complex") else "other"


def has_nonfinite(array: Array) -> bool:
    return kind_of(array) in ("real", "complex") and not all(
        np.isfinite(chunk).all() for chunk in _chunks(array)
    )


def measure(array: Array) -> Statistics:
    """Costs one pass over the array, which must not be of kind "other"."""
    nan = positive_inf = negative_inf = zeros = 0
    lows, highs, moments = [], [], []
    with np.errstate(all="ignore"):
        for chunk in _chunks(array):
            low, high = chunk.min(), chunk.max()
            if not (np.isfinite(low) and np.isfinite(high)):
                nan += int(np.count_nonzero(np.isnan(chunk)))
                positive_inf += int(np.count_nonzero(chunk == np.inf))
                negative_inf += int(np.count_nonzero(chunk == -np.inf))
                chunk = chunk[np.isfinite(chunk)]
                if not chunk.size:
                    continue
                low, high = chunk.min(), chunk.max()
            if low <= 0 <= high:
                zeros += int(np.count_nonzero(chunk == 0))
            lows.append(low.item())
            highs.append(high.item())
            moments.append(_moments(chunk, lows[-1], highs[-1]))
        mean, deviation = _pool(moments)
    minimum, maximum = min(lows, default=math.nan), max(highs, default=math.nan)
    return Statistics(array.size, nan, positive_inf, negative_inf, zeros, minimum, maximum, mean, deviation)


def histogram(array: Array, statistics: Statistics) -> list[int]:
    """Equal bins from the minimum to the maximum, over a fixed sample if the array is large."""
    if array.size > CHUNK:
        # Not a stride, which could land in the same column of every row.
        array = array.flat[np.random.default_rng(0).integers(array.size, size=CHUNK)]
    with np.errstate(all="ignore"):
        sample = np.concatenate([chunk.copy() for chunk in _chunks(array)])
        low, high = statistics.minimum, statistics.maximum
        if isinstance(low, int):
            position = _above(sample, low) / (high - low)
        else:
            # Scaled, so that the width of the range can neither overflow nor vanish.
            scale = max(abs(low), abs(high))
            position = (sample.astype(np.float64) / scale - low / scale) / (high / scale - low / scale)
    bins = (position[np.isfinite(position)] * HISTOGRAM_BINS).astype(np.intp)
    counts = np.bincount(bins.clip(0, HISTOGRAM_BINS - 1), minlength=HISTOGRAM_BINS)
    return [int(count) for count in counts]


def _chunks(array: Array) -> Iterator[Array]:
    """Flat pieces in memory order, as real numbers of a type that NumPy reduces quickly."""
    kind = kind_of(array)
    flags = ["external_loop", "buffered", "zerosize_ok"]
    for chunk in np.nditer(array, flags=flags, buffersize=CHUNK):  # type: ignore[arg-type]
        piece = np.asarray(chunk)
        if kind == "complex":
            yield _moduli(piece.astype(np.complex128))
        elif kind == "real" and piece.itemsize != 4:
            yield piece.astype(np.float32 if piece.itemsize < 4 else np.float64, copy=False)
        elif kind != "real" and piece.itemsize == 1:
            yield piece.astype(np.int16)
        else:
            yield piece


def _moduli(chunk: Array) -> Array:
    # abs() alone turns inf+nanj into Inf, and a finite value near the limit as well.
    moduli = np.where(np.isinf(chunk), np.inf, np.abs(chunk).clip(max=np.finfo(np.float64).max))
    return np.where(np.isnan(chunk), np.nan, moduli)


def _above(chunk: Array, low: float) -> Array:
    """Integers as floats, less `low`. Subtracting first keeps the differences of very large ones."""
    return (chunk.astype(np.uint64) - np.uint64(int(low) % 2**64)).astype(np.float64)


def _moments(chunk: Array, low: float, high: float) -> _Moments:
    if low == high:
        return _Moments(chunk.size, low, 0.0, 0.0)
    base = low if isinstance(low, int) else 0
    values = _above(chunk, low) if isinstance(low, int) else chunk.astype(np.float64)
    largest = max(abs(low), abs(high))
    scale = 1.0 if 1e-100 < largest < 1e100 else largest
    if scale != 1.0:
        values /= scale
    mean = values.sum() / values.size
    values -= mean
    # einsum, unlike dot, never wakes the BLAS threads.
    deviation = math.sqrt(np.einsum("i,i", values, values) / values.size)
    return _Moments(chunk.size, base, mean * scale, deviation * scale)


def _pool(moments: list[_Moments]) -> tuple[float, float]:
    if not moments:
        return math.nan, math.nan
    base = moments[0].base if isinstance(moments[0].base, int) else 0
    rows = [(each.size, each.base - base + each.mean, each.deviation) for each in moments]
    sizes, means, deviations = np.array(rows, np.float64).T
    scale = max(np.abs(means).max(), deviations.max()) or 1.0
    weights, means, deviations = sizes / sizes.sum(), means / scale, deviations / scale
    mean = (weights * means).sum()
    variance = (weights * (deviations**2 + (means - mean) ** 2)).sum()
    return float(base + mean * scale), float(math.sqrt(variance) * scale)

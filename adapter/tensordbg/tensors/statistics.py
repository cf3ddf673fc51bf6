"""Exact statistics of an array of any size, in one pass and a few megabytes."""

import cmath
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tensordbg.tensors.device import MOST_COPIED, Elements, OnDevice, Tally
from tensordbg.tensors.lazy import Array, np

Kind = Literal["bool", "integer", "real", "complex", "other"]

# Fits the processor's second-level cache as float64.
CHUNK = 1 << 16
# A larger float32 array has its mean and deviation in about the precision of its elements.
_MOST_WIDENED = 1 << 20
_QUICK_CHUNK, _ROW = 1 << 18, 1 << 10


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


def kind_of(array: Elements) -> Kind:
    # By name, because NumPy files bfloat16, float8 and int4 under "void".
    name = array.dtype if isinstance(array, OnDevice) else array.dtype.name
    if name == "bool":
        return "bool"
    if name.startswith(("int", "uint")):
        return "integer"
    if name.startswith(("float", "bfloat")):
        return "real"
    return "complex" if name.startswith("complex") else "other"


def has_nonfinite(array: Elements) -> bool:
    if kind_of(array) not in ("real", "complex"):
        return False
    if isinstance(array, OnDevice):
        return measure(array).finite < array.size
    return not all(np.isfinite(chunk).all() for chunk in _chunks(array))


def may_be_nonfinite(array: Array) -> bool:
    """Several times quicker than `has_nonfinite`, and also true of very large values."""
    if array.itemsize == 2:
        # The bits of its exponent are all set.
        exponent = 0x7C00 if array.dtype.kind == "f" else 0x7F80
        return bool(array.size and (np.asarray(array).view(np.uint16) & exponent).max() == exponent)
    return array.itemsize < 2 or not cmath.isfinite(np.vdot(array, array))


def measure(array: Elements) -> Statistics:
    """Costs one pass over the array, which must not be of kind "other"."""
    with np.errstate(all="ignore"):
        tallies = list(array.tallies() if isinstance(array, OnDevice) else _tallies(array))
        finite = [each for each in tallies if each.finite]
        mean, deviation = _pool(finite)
    nan, positive_inf, negative_inf, zeros = (sum(int(each[n]) for each in tallies) for n in range(4))
    minimum = min((each.low for each in finite), default=math.nan)
    maximum = max((each.high for each in finite), default=math.nan)
    return Statistics(array.size, nan, positive_inf, negative_inf, zeros, minimum, maximum, mean, deviation)


def histogram(array: Elements, statistics: Statistics, bins: int = 5, most: int = MOST_COPIED) -> list[int]:
    """Equal bins from the minimum to the maximum, over a fixed sample if the array is large."""
    if isinstance(array, OnDevice) or array.size > most:
        # Not a stride, which could land in the same column of every row.
        chosen = np.random.default_rng(0).integers(array.size, size=most)
        indices = np.unravel_index(chosen, array.shape)
        array = array.at(indices) if isinstance(array, OnDevice) else array[indices]
    with np.errstate(all="ignore"):
        sample = np.concatenate([chunk.copy() for chunk in _chunks(array)])
        low, high = statistics.minimum, statistics.maximum
        if isinstance(low, int):
            position = _above(sample, low) / (high - low)
        else:
            # Scaled, so that the width of the range can neither overflow nor vanish.
            scale = max(abs(low), abs(high))
            position = (sample.astype(np.float64) / scale - low / scale) / (high / scale - low / scale)
    chosen = (position[np.isfinite(position)] * bins).astype(np.intp)
    counts = np.bincount(chosen.clip(0, bins - 1), minlength=bins)
    return [int(count) for count in counts]


def as_reals(piece: Array) -> Array:
    """In a type that NumPy reduces quickly. For complex numbers, their moduli."""
    kind = kind_of(piece)
    if kind == "complex":
        return _moduli(piece.astype(np.complex128))
    if kind == "real" and piece.itemsize != 4:
        return piece.astype(np.float32 if piece.itemsize < 4 else np.float64, copy=False)
    return piece.astype(np.int16) if kind != "real" and piece.itemsize == 1 else piece


def _chunks(array: Array) -> Iterator[Array]:
    """Flat pieces of reals, in memory order."""
    flags = ["external_loop", "buffered", "zerosize_ok"]
    chunks = map(np.asarray, np.nditer(array, flags=flags, buffersize=CHUNK))  # type: ignore[arg-type]
    return chunks if array.dtype in (np.float32, np.float64) else map(as_reals, chunks)


def _moduli(chunk: Array) -> Array:
    # abs() alone turns inf+nanj into Inf, and a finite value near the limit as well.
    moduli = np.where(np.isinf(chunk), np.inf, np.abs(chunk).clip(max=np.finfo(np.float64).max))
    return np.where(np.isnan(chunk), np.nan, moduli)


def _above(chunk: Array, low: float) -> Array:
    """Integers as floats, less `low`. Subtracting first keeps the differences of very large ones."""
    return (chunk.astype(np.uint64) - np.uint64(int(low) % 2**64)).astype(np.float64)


def _tallies(array: Array) -> Iterator[Tally]:
    if array.dtype != np.float32 or array.size <= _MOST_WIDENED or not array.flags.forc:
        yield from map(_tally, _chunks(array))
        return
    flat = array.ravel("K")
    for start in range(0, flat.size, _QUICK_CHUNK):
        chunk = flat[start : start + _QUICK_CHUNK]
        yield from [quick] if (quick := _quick_tally(chunk)) else map(_tally, _chunks(chunk))


def _quick_tally(chunk: Array) -> Tally | None:
    """Sums short rows in float32, and those sums in float64. None where that would lose digits."""
    if chunk.size % _ROW:
        return None
    low, high = chunk.min().item(), chunk.max().item()
    if not (1e-10 < max(-low, high) < 1e15 and low < high):
        return None
    rows = chunk.reshape(-1, _ROW)
    mean = np.einsum("ij->i", rows).sum(dtype=np.float64) / chunk.size
    variance = np.einsum("ij,ij->i", rows, rows).sum(dtype=np.float64) / chunk.size - mean**2
    if variance < mean**2 / 8:
        return None
    zeros = int(np.count_nonzero(chunk == 0)) if low <= 0 <= high else 0
    return Tally(0, 0, 0, zeros, chunk.size, low, high, 0, float(mean), math.sqrt(variance))


def _tally(chunk: Array) -> Tally:
    trouble = (0, 0, 0)
    low, high = chunk.min().item(), chunk.max().item()
    if not (math.isfinite(low) and math.isfinite(high)):
        nan, above, below = map(np.count_nonzero, (np.isnan(chunk), chunk == np.inf, chunk == -np.inf))
        trouble, chunk = (int(nan), int(above), int(below)), chunk[np.isfinite(chunk)]
        if not chunk.size:
            return Tally(*trouble)
        low, high = chunk.min().item(), chunk.max().item()
    zeros = int(np.count_nonzero(chunk == 0)) if low <= 0 <= high else 0
    return Tally(*trouble, zeros, chunk.size, low, high, *_moments(chunk, low, high))


def _moments(chunk: Array, low: float, high: float) -> tuple[float, float, float]:
    """A base, the mean above it, and the deviation."""
    if low == high:
        return low, 0.0, 0.0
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
    return base, mean * scale, deviation * scale


def _pool(moments: list[Tally]) -> tuple[float, float]:
    if not moments:
        return math.nan, math.nan
    base = moments[0].base if isinstance(moments[0].base, int) else 0
    rows = [(each.finite, each.base - base + each.mean, each.deviation) for each in moments]
    sizes, means, deviations = np.array(rows, np.float64).T
    scale = max(np.abs(means).max(), deviations.max()) or 1.0
    weights, means, deviations = sizes / sizes.sum(), means / scale, deviations / scale
    mean = (weights * means).sum()
    variance = (weights * (deviations**2 + (means - mean) ** 2)).sum()
    return float(base + mean * scale), float(math.sqrt(variance) * scale)

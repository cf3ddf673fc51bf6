"""Elements that stay where they are: their framework reduces them, and only the results are copied."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tensordbg.tensors.lazy import Array

# No more than this is ever copied to describe a tensor.
MOST_COPIED = 1 << 16
# Bounds the device memory that a summary takes, at about 150 MB.
PIECE = 1 << 22

Elements: TypeAlias = "Array | OnDevice"


class Tally(NamedTuple):
    """Of one piece of an array. From `zeros` on, it covers the finite elements."""

    nan: int
    positive_inf: int
    negative_inf: int
    zeros: int = 0
    finite: int = 0
    low: float = math.nan
    high: float = math.nan
    base: float = 0
    # Above the base.
    mean: float = 0.0
    deviation: float = 0.0


@dataclass(frozen=True, slots=True)
class Library:
    """How one framework computes with its tensors."""

    # Has NumPy's `abs`, `isfinite`, `isnan`, `max`, `min`, `sum` and `where`.
    xp: Any
    to_host: Callable[[Any], Array]
    # To "int" or "float", in a type that every reduction supports and that loses nothing if possible.
    widen: Callable[[Any, str], Any]
    # The elements at a tuple of index arrays.
    gather: Callable[[Any, tuple[Array, ...]], Any] = lambda tensor, indices: tensor[indices]
    # Within this, the script's hooks and transforms do not see our ops.
    unseen: Callable[[], AbstractContextManager[object]] = nullcontext

    def elements(self, tensor: Any, dtype: str) -> Elements:
        is_small = math.prod(tensor.shape) <= MOST_COPIED
        return self.to_host(tensor) if is_small else OnDevice(tensor, dtype, self)


@dataclass(frozen=True, slots=True)
class OnDevice:
    tensor: Any
    dtype: str
    library: Library

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> Any:
        with self.library.unseen():
            part = self.library.elements(self.tensor[index], self.dtype)
        return part if isinstance(part, OnDevice) else part[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Copies it whole, for an expression that computes with NumPy."""
        return self.library.to_host(self.tensor)

    def at(self, indices: tuple[Array, ...]) -> Array:
        with self.library.unseen():
            return self.library.to_host(self.library.gather(self.tensor, indices))

    def minus(self, other: "OnDevice") -> "OnDevice":
        with self.library.unseen():
            ours, theirs = (self.library.widen(each.tensor, "float") for each in (self, other))
            return OnDevice(ours - theirs, "float32", self.library)

    def tallies(self) -> list[Tally]:
        with self.library.unseen():
            return list(map(self._tally, _pieces(self.tensor)))

    def _tally(self, piece: Any) -> Tally:
        if self.dtype.startswith("complex"):
            return self._of_reals(self._moduli(piece))
        if "float" in self.dtype:
            return self._of_reals(self.library.widen(piece, "float"))
        return self._of_integers(self.library.widen(piece, "int"))

    def _moduli(self, piece: Any) -> Any:
        xp = self.library.xp
        # abs() alone turns inf+nanj into Inf.
        return xp.where(piece != piece, math.nan, self.library.widen(xp.abs(piece), "float"))

    def _of_reals(self, piece: Any) -> Tally:
        xp = self.library.xp
        is_finite = xp.isfinite(piece)
        finite, nan, above = (int(xp.sum(each)) for each in (is_finite, xp.isnan(piece), piece == math.inf))
        trouble = Tally(nan, above, math.prod(piece.shape) - finite - nan - above)
        if not finite:
            return trouble
        low = float(xp.min(xp.where(is_finite, piece, math.inf)))
        high = float(xp.max(xp.where(is_finite, piece, -math.inf)))
        # In two steps, since the reciprocal of the largest number may be too small to hold.
        root = math.sqrt(max(abs(low), abs(high))) or 1.0
        scaled = xp.where(is_finite, piece / root / root, 0.0)
        mean = float(xp.sum(scaled)) / finite
        deviation = math.sqrt(float(xp.sum(xp.where(is_finite, scaled - mean, 0.0) ** 2)) / finite)
        zeros = int(xp.sum(piece == 0))
        return Tally(*trouble[:3], zeros, finite, low, high, 0, mean * root * root, deviation * root * root)

    def _of_integers(self, piece: Any) -> Tally:
        xp = self.library.xp
        low, high = int(xp.min(piece)), int(xp.max(piece))
        # Subtracting first keeps the differences of very large numbers.
        base = low if high - low < 2**31 else 0
        above = self._of_reals(self.library.widen(piece - xp.min(piece) if base else piece, "float"))
        return above._replace(zeros=int(xp.sum(piece == 0)), low=low, high=high, base=base)


def _pieces(tensor: Any) -> Iterator[Any]:
    """Slices, because flattening could copy all of it."""
    rows, *rest = tensor.shape
    together = PIECE // math.prod(rest)
    for start in range(0, rows, together or 1):
        yield from [tensor[start : start + together]] if together else _pieces(tensor[start])

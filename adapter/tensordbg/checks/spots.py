"""Which elements of a node's inputs made one element of its output NaN or Inf.

No table of ops says that. The node is computed again with some of its bad elements replaced by 1.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensordbg.graph.run import Execution, Tensor
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.statistics import kind_of

# Gives the elements of a record or of a framework's tensor, if it has any.
Read = Callable[[object], Array | None]

# With ones in it, a matrix may be singular.
_FACTORISATIONS = re.compile(r"cholesky|solve|inv|eig|svd|det|^lu|qr$|lstsq", re.IGNORECASE)


class Spot(NamedTuple):
    tensor: Tensor
    # Counted through all its axes.
    offset: int


class Spots:
    def __init__(self, read: Read) -> None:
        self._read = read
        self.elements = functools.lru_cache(maxsize=16)(read)
        self.bad = functools.lru_cache(maxsize=16)(self._find_bad)

    def value(self, spot: Spot) -> complex:
        elements = self.elements(spot.tensor)
        return (
            0.0 if elements is None or spot.offset >= elements.size else complex(elements.flat[spot.offset])
        )

    def is_nan(self, spot: Spot) -> bool:
        return bool(np.isnan(self.value(spot)))

    def is_bad(self, spot: Spot) -> bool:
        return not np.isfinite(self.value(spot))

    def samples(self, tensor: Tensor, most: int) -> list[Spot]:
        """Of its bad elements: the first NaN, or else some from all over."""
        elements, bad = self.elements(tensor), self.bad(tensor)
        if elements is None or not bad.size:
            return []
        nan = bad[np.isnan(elements.reshape(-1)[bad])]
        chosen = nan[:1] if nan.size else bad[np.linspace(0, bad.size - 1, min(most, bad.size)).astype(int)]
        return [Spot(tensor, int(offset)) for offset in chosen]

    def aligned(self, tensor: Tensor, spot: Spot) -> Spot | None:
        """The element that broadcasting would bring to the spot."""
        ours, theirs = self.elements(tensor), self.elements(spot.tensor)
        if ours is None or theirs is None or ours.ndim > theirs.ndim:
            return None
        index = np.unravel_index(spot.offset, theirs.shape)[theirs.ndim - ours.ndim :]
        if any(a not in (1, b) for a, b in zip(ours.shape[::-1], theirs.shape[::-1], strict=False)):
            return None
        index = tuple(min(at, size - 1) for at, size in zip(index, ours.shape, strict=True))
        return Spot(tensor, int(np.ravel_multi_index(index, ours.shape)) if index else 0)

    def same_in(self, tensor: Tensor, spot: Spot) -> Spot | None:
        """If the tensor is the spot's, or a row of it, or has it for a row."""
        ours, theirs = self.elements(tensor), self.elements(spot.tensor)
        if ours is None or theirs is None or not self.bad(tensor).size:
            return None
        size = min(ours.size, theirs.size)
        if ours.size % size or theirs.size % size:
            return None
        wanted = theirs.reshape(-1, size)[spot.offset // size]
        rows = (n for n, row in enumerate(ours.reshape(-1, size)) if row.tobytes() == wanted.tobytes())
        return next((Spot(tensor, row * size + spot.offset % size) for row in rows), None)

    def causes(self, execution: Execution, spot: Spot) -> list[Spot]:
        """One element of each input without which it would not be as it is. None, if the node made it."""
        if not any(self.bad(each).size for each in execution.inputs):
            return []
        if _FACTORISATIONS.search(execution.node.op) or not self._can_compute(execution, spot):
            return self._by_position(execution, spot)
        return self._needed(execution, spot, is_tamed=False)

    def contributions(self, execution: Execution, spot: Spot) -> list[Spot]:
        """For a node that needed no help, as a sum that overflows: what would have spoiled it anyway."""
        has_bad_inputs = any(self.bad(each).size for each in execution.inputs)
        if not has_bad_inputs or not self._can_compute(execution, spot, is_tamed=True):
            return []
        return self._needed(execution, spot, is_tamed=True)

    def _needed(self, execution: Execution, spot: Spot, is_tamed: bool) -> list[Spot]:
        counts = {n: size for n, each in enumerate(execution.inputs) if (size := self.bad(each).size)}

        def holds(kept: Mapping[int, int]) -> bool:
            return self._is_bad_with(execution, spot, {n: kept.get(n, 0) for n in counts}, is_tamed)

        if holds({}):
            return []
        needed = dict(counts)
        for number in list(counts)[::-1]:
            if len(needed) > 1 and holds(needed | {number: 0}):
                del needed[number]
        for number, count in needed.items():
            needed[number] = _least(count, lambda kept, n=number: holds(needed | {n: kept}))  # type: ignore[misc]
        return [
            Spot(execution.inputs[n], int(self.bad(execution.inputs[n])[k - 1])) for n, k in needed.items()
        ]

    def _find_bad(self, tensor: Tensor) -> Array:
        elements = self.elements(tensor) if is_inexact(tensor) else None
        if elements is None or kind_of(elements) not in ("real", "complex"):
            return np.empty(0, int)
        return np.flatnonzero(~np.isfinite(elements))

    def _can_compute(self, execution: Execution, spot: Spot, is_tamed: bool = False) -> bool:
        try:
            return execution.node.compute is not None and self._is_bad_with(execution, spot, {}, is_tamed)
        except Exception:
            # An input was not kept, or the op cannot run on its own.
            return False

    def _is_bad_with(self, execution: Execution, spot: Spot, kept: Mapping[int, int], is_tamed: bool) -> bool:
        """Each of these inputs keeps only so many of its first bad elements. Tamed, no finite one stays."""
        values = [self._mended(each, kept.get(n), is_tamed) for n, each in enumerate(execution.inputs)]
        assert execution.node.compute
        slot = (*execution.outputs, *execution.factors).index(spot.tensor)
        again = self._read(execution.node.compute(values)[slot])
        assert again is not None
        value = complex(again.flat[spot.offset])
        return bool(np.isnan(value) if self.is_nan(spot) else not np.isfinite(value))

    def _mended(self, tensor: Tensor, count: int | None, is_tamed: bool) -> object:
        dropped = self.bad(tensor)[:0] if count is None else self.bad(tensor)[count:]
        if not (dropped.size or (is_tamed and is_inexact(tensor))):
            return tensor.spilled if tensor.value is None else tensor.value
        mended = np.array(self.elements(tensor), order="C")
        if is_tamed:
            mended[np.isfinite(mended)] = 1
        mended.reshape(-1)[dropped] = 1
        return mended

    def _by_position(self, execution: Execution, spot: Spot) -> list[Spot]:
        found = []
        for tensor in (each for each in execution.inputs if self.bad(each).size):
            is_mixed = bool(_FACTORISATIONS.search(execution.node.op))
            aligned = None if is_mixed else self.aligned(tensor, spot)
            found += [aligned] * self.is_bad(aligned) if aligned else self.samples(tensor, 1)
        # A whole derivative may move elements about, though it keeps their shape.
        if not found and execution.node.origin.pass_ == "backward":
            return [each for tensor in execution.inputs for each in self.samples(tensor, 1)]
        return found


def is_inexact(tensor: Tensor) -> bool:
    return tensor.spec.dtype.startswith(("float", "bfloat", "complex"))


def _least(most: int, holds: Callable[[int], bool]) -> int:
    """It holds for `most` and not for 0. The first few are by far the likeliest."""
    low, high = 0, 1
    while high < most and not holds(high):
        low, high = high, min(high * 16, most)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high

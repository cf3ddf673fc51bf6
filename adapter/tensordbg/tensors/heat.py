"""A matrix reduced to what fits on a screen. One NaN or Inf in a block marks the whole block."""

import functools
import itertools
from typing import Any, NamedTuple

from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.ranges import Ranges, in_ranges
from tensordbg.tensors.statistics import as_reals

# Of several in one block, the highest shows.
PLAIN, IN_RANGE, NEGATIVE_INF, POSITIVE_INF, NAN = range(5)
_PIECE = 1 << 20
# Coarser pictures are made from one of this size, so no zoom has to read all of a large matrix again.
_OVERVIEW_SIDE = 2048
Pair = tuple[int, int]


class Blocks(NamedTuple):
    means: Array
    marks: Array


class Picture(NamedTuple):
    blocks: Blocks
    # In elements: where the first block begins, and the size of each.
    corner: Pair
    block: Pair


class HeatMap:
    def __init__(self, cells: Array, ranges: Ranges) -> None:
        self._cells = cells
        self._ranges = ranges
        self._overview_block = block_for(cells.shape, (_OVERVIEW_SIDE, _OVERVIEW_SIDE))

    def picture(self, corner: Pair, extent: Pair, most: Pair) -> Picture:
        """Of a window of elements, in about `most` blocks."""
        block, base = block_for(extent, most), self._overview_block
        spans = [
            (at // n * n, -(-(at + size) // n) * n) for at, size, n in zip(corner, extent, block, strict=True)
        ]
        if block[0] < base[0] or block[1] < base[1] or base == (1, 1):
            blocks = reduce(self._cells[tuple(slice(*each) for each in spans)], block, self._ranges)
        else:
            window = tuple(slice(start // n, end // n) for (start, end), n in zip(spans, base, strict=True))
            rest, (means, marks) = (block[0] // base[0], block[1] // base[1]), self._overview
            blocks = Blocks(reduce(means[window], rest).means, _fold(np.maximum, marks[window], rest))
        return Picture(blocks, (spans[0][0], spans[1][0]), block)

    @functools.cached_property
    def _overview(self) -> Blocks:
        return reduce(self._cells, self._overview_block, self._ranges)


def block_for(extent: tuple[int, ...], most: Pair) -> Pair:
    """Powers of two."""
    rows, columns = (
        1 << ((size - 1) // max(n, 1)).bit_length() for size, n in zip(extent, most, strict=True)
    )
    return rows, columns


def reduce(cells: Array, block: Pair, ranges: Ranges = ()) -> Blocks:
    height, width = (-(-size // n) for size, n in zip(cells.shape, block, strict=True))
    found = Blocks(np.empty((height, width)), np.empty((height, width), np.uint8))
    across = min(max(_PIECE // (block[0] * block[1]), 1), width)
    down = max(_PIECE // (block[0] * block[1] * across), 1)
    for top, left in itertools.product(range(0, height, down), range(0, width, across)):
        piece = cells[top * block[0] : (top + down) * block[0], left * block[1] : (left + across) * block[1]]
        with np.errstate(all="ignore"):
            reduced = _reduce_piece(as_reals(piece), block, ranges)
        for whole, part in zip(found, reduced, strict=True):
            whole[top : top + down, left : left + across] = part
    return found


def levels(means: Array, low: float, high: float, most: int) -> Array:
    """From 0 to `most`."""
    # Scaled, so that the width of the range can neither overflow nor vanish.
    scale = max(abs(low), abs(high)) or 1.0
    position = (means / scale - low / scale) / ((high / scale - low / scale) or 1.0)
    return np.asarray(np.rint(position.clip(0, 1) * most), np.uint8)


def _reduce_piece(piece: Array, block: Pair, ranges: Ranges) -> Blocks:
    floats = piece if piece.dtype.kind == "f" else piece.astype(np.float64)
    sizes = (np.minimum(n, size - np.arange(0, size, n)) for size, n in zip(piece.shape, block, strict=True))
    means = _fold(np.add, floats, block) / np.multiply.outer(*sizes)
    marks = _fold(np.logical_or, in_ranges(piece, ranges), block) if ranges else np.zeros(means.shape, bool)
    marks = marks.astype(np.uint8)
    if not np.isfinite(means).all():
        highest, lowest = _fold(np.maximum, floats, block), _fold(np.minimum, floats, block)
        marks[lowest == -np.inf], marks[highest == np.inf] = NEGATIVE_INF, POSITIVE_INF
        marks[np.isnan(highest)] = NAN
        # Finite values can overflow their sum.
        means = np.where(np.isfinite(means), means, np.where(marks > IN_RANGE, 0, highest / 2 + lowest / 2))
    return Blocks(means, marks)


def _fold(combine: Any, array: Array, block: Pair) -> Array:
    (rows, columns), (height, width) = block, array.shape
    if rows > 1 and width < 16:
        # NumPy is slow to reduce along the first axis when the last is short.
        array = combine.reduceat(array, np.arange(0, height, rows), axis=0, dtype=array.dtype)
    elif rows > 1:
        whole = height // rows * rows
        rest = [combine.reduce(array[whole:], axis=0, keepdims=True)] if whole < height else []
        array = np.concatenate([combine.reduce(array[:whole].reshape(-1, rows, width), axis=1), *rest])
    return combine.reduceat(array, np.arange(0, width, columns), axis=1) if columns > 1 else array

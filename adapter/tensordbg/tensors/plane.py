"""Part of an array, laid out in rows and columns. Its elements keep their indices in the whole."""

import ast
import math
from collections.abc import Callable, Mapping, Sequence

from tensordbg.tensors.lazy import Array, np

# For an axis: "rows", "columns", or the one index to show.
Role = str | int
Cell = tuple[int, int]

# A larger array is laid out in the order of its memory, which needs no copy.
_MOST_TILED = 1 << 22
MOST_LAID_OUT = 1 << 31
_SEARCHED_AT_ONCE = 1 << 20


class Plane:
    def __init__(self, array: Array, index: str = "", roles: Mapping[int, Role] | None = None) -> None:
        """Raises ValueError, with a message for the user."""
        self.sliced = _parse(index, array.shape)
        self.taken = [_picked(each, (roles or {}).get(axis), axis) for axis, each in enumerate(self.sliced)]
        self.part: Array = np.asarray(array[(*map(_as_index, self.taken), ...)])
        if self.part.size > MOST_LAID_OUT:
            raise ValueError(f"{self.part.size:,} elements are too many to show. Take a slice.")
        self._ranges = {axis: each for axis, each in enumerate(self.taken) if isinstance(each, range)}
        kept = list(self._ranges)
        across = {kept[n] for n in _columns(self.part.shape)}
        chosen = {axis: (roles or {}).get(axis, "columns" if axis in across else "rows") for axis in kept}
        self.rows, self.columns = ([a for a in kept if chosen[a] == role] for role in ("rows", "columns"))
        ordered = self.part.transpose([kept.index(axis) for axis in (*self.rows, *self.columns)])
        self.cells = ordered.reshape([math.prod(self._sizes(axes)) for axes in (self.rows, self.columns)])

    def role(self, axis: int) -> Role:
        taken = self.taken[axis]
        return taken if isinstance(taken, int) else "rows" if axis in self.rows else "columns"

    def along(self, axes: Sequence[int], position: int) -> list[int]:
        """The indices of a row or a column."""
        offsets = np.unravel_index(position, self._sizes(axes)) if axes else ()
        return [self._ranges[axis][offset] for axis, offset in zip(axes, offsets, strict=True)]

    def index_of(self, row: int, column: int) -> list[int]:
        found = [*self.along(self.rows, row), *self.along(self.columns, column)]
        by_axis = dict(zip((*self.rows, *self.columns), found, strict=True))
        return [each if isinstance(each, int) else by_axis[axis] for axis, each in enumerate(self.taken)]

    def cell_of(self, index: Sequence[int]) -> Cell | None:
        """None if the element is outside the part."""
        if not all(
            n == each if isinstance(each, int) else n in each
            for n, each in zip(index, self.taken, strict=True)
        ):
            return None

        def position(axes: Sequence[int]) -> int:
            offsets = [self._ranges[axis].index(index[axis]) for axis in axes]
            return int(np.ravel_multi_index(offsets, self._sizes(axes))) if axes else 0

        return position(self.rows), position(self.columns)

    def find(self, test: Callable[[Array], Array], start: Cell, step: int) -> Cell | None:
        """The next that passes, row by row and around the end. A step of -1 goes backwards."""
        height, width = self.cells.shape
        cells, after = self.cells[::step, ::step], start[0] * width + start[1]
        after = after if step > 0 else cells.size - 1 - after
        for first, last in ((after + 1, cells.size), (0, after + 1)):
            while first < last:
                row, column = divmod(first, width)
                whole_rows = 0 if column else min(last - first, _SEARCHED_AT_ONCE) // width
                end = column + min(last - first, _SEARCHED_AT_ONCE)
                piece = cells[row : row + whole_rows] if whole_rows else cells[row, column:end]
                if (passing := test(piece)).any():
                    row, column = divmod(first + int(passing.argmax()), width)
                    return (row, column) if step > 0 else (height - 1 - row, width - 1 - column)
                first += piece.size
        return None

    def _sizes(self, axes: Sequence[int]) -> list[int]:
        return [len(self._ranges[axis]) for axis in axes]


def _columns(shape: Sequence[int]) -> list[int]:
    """The axes to lay across, so that the picture is near a square."""
    if len(shape) < 2:
        return []
    if math.prod(shape) > _MOST_TILED:
        cut = min(range(1, len(shape)), key=lambda n: max(math.prod(shape[:n]), math.prod(shape[n:])))
        return list(range(cut, len(shape)))
    across, height, width = [len(shape) - 1], shape[-2], shape[-1]
    for axis in reversed(range(len(shape) - 2)):
        if width < height:
            across, width = [axis, *across], width * shape[axis]
        else:
            height *= shape[axis]
    return across


def _parse(text: str, shape: Sequence[int]) -> list[int | range]:
    inner = text.strip().removeprefix("[").removesuffix("]").strip()
    try:
        found = ast.parse(f"x[{inner or '...'},]", mode="eval").body.slice  # type: ignore[attr-defined]
        parts = [_literal(each) for each in found.elts]
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(
            f"{text} is not a slice such as [0, 2:5, ...]. Other indexing goes in the expression."
        ) from None
    count = len(parts) - parts.count(...)
    if count > len(shape) or parts.count(...) > 1:
        raise ValueError(f"{text} has too many indices for the shape {list(shape)}.")
    gap = parts.index(...) if ... in parts else len(parts)
    parts[gap : gap + 1] = [slice(None)] * (len(shape) - count)
    try:
        return [range(size)[part] for size, part in zip(shape, parts, strict=True)]  # type: ignore[call-overload]
    except (IndexError, TypeError, ValueError):
        raise ValueError(f"{text} does not fit the shape {list(shape)}.") from None


def _literal(part: ast.expr) -> object:
    if isinstance(part, ast.Slice):
        return slice(*(each and ast.literal_eval(each) for each in (part.lower, part.upper, part.step)))
    if type(value := ast.literal_eval(part)) not in (int, type(...)):
        raise ValueError
    return value


def _picked(sliced: int | range, role: Role | None, axis: int) -> int | range:
    if isinstance(sliced, int) or not isinstance(role, int):
        return sliced
    if role not in sliced:
        raise ValueError(f"Axis {axis} has no index {role} here.")
    return role


def _as_index(taken: int | range) -> int | slice:
    if isinstance(taken, int):
        return taken
    return slice(taken.start, None if taken.stop < 0 else taken.stop, taken.step) if taken else slice(0, 0)

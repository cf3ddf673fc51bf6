"""The tensor viewer. Each public method answers one request, with no more than fits on the screen."""

import base64
import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from tensordbg.commands.files import save_array
from tensordbg.tensors import heat, images
from tensordbg.tensors.difference import subtract
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.plane import MOST_LAID_OUT, Plane, Role
from tensordbg.tensors.ranges import Ranges, in_ranges, parse_ranges
from tensordbg.tensors.statistics import Statistics, as_reals, histogram, kind_of, measure
from tensordbg.tensors.text import counted, element_text, summary, visible
from tensordbg.tensors.view import TensorView, view_of_array
from tensordbg.views import CannotShow, Json

# In bytes. A larger tensor is copied at each stop only while its difference is shown.
_MOST_REMEMBERED = 64 << 20
# The levels of colour. Above them come the marks.
_LEVELS = 250
_BINS, _MOST_BINNED = 60, 1 << 20
_MOST_CELLS, _MOST_SIDE = 200, 2048
_SMALLEST_TILE, _TILE_MARGINS = 96, (24, 12)


@dataclass(frozen=True)
class _Memory:
    stop: int
    elements: Array


@dataclass(frozen=True)
class _Shown:
    plane: Plane
    shape: tuple[int, ...]
    # None unless it has numbers.
    statistics: Statistics | None
    ranges: Ranges

    @cached_property
    def heat_map(self) -> heat.HeatMap:
        return heat.HeatMap(self.plane.cells, self.ranges)


class TensorViewer:
    def __init__(self) -> None:
        self._subject = ""
        self._latest: _Memory | None = None
        self._previous: _Memory | None = None
        self._current: _Shown | None = None

    def release(self) -> None:
        """Call when the script goes on, for it may write to the tensor or free it."""
        self._current = None

    def show(
        self,
        view: TensorView,
        subject: str,
        stop: int,
        index: str = "",
        roles: Mapping[str, Role] | None = None,
        ranges: str = "",
        difference: bool = False,
    ) -> Json:
        self._current = None
        whole, notes = _elements(view), []
        self._remember(subject, stop, whole, difference)
        if difference:
            whole, note = self._difference(whole, stop)
            notes.append(note)
        with _refusing():
            by_axis = {int(axis): role for axis, role in (roles or {}).items() if int(axis) < whole.ndim}
            plane, marked = Plane(whole, index, by_axis), parse_ranges(ranges) if ranges.strip() else ()
        if not plane.cells.size:
            raise CannotShow(f"There is no element in the shape {list(plane.part.shape)}.")
        statistics = None if kind_of(whole) == "other" else measure(plane.part)
        self._current = _Shown(plane, whole.shape, statistics, marked if statistics else ())
        notes += ["Colours, ranges and the histogram are of the moduli."] * (kind_of(whole) == "complex")
        part = view_of_array(plane.part, "" if difference else view.spec.dtype, view.device)
        return {
            "summary": summary(part, statistics) + (view.remark and f" ({view.remark})"),
            "notes": notes,
            "rows": plane.cells.shape[0],
            "columns": plane.cells.shape[1],
            "hasNumbers": statistics is not None,
            "axes": [
                {"axis": axis, "size": len(each), "first": each[0], "last": each[-1], "step": abs(each.step)}
                | {"role": plane.role(axis)}
                for axis, each in enumerate(plane.sliced)
                if isinstance(each, range)
            ],
        }

    def heat(self, top: int, left: int, rows: int, columns: int, height: int, width: int) -> Json:
        """A window of elements, in at most about `height` by `width` blocks."""
        most = (min(height, _MOST_SIDE), min(width, _MOST_SIDE))
        (means, marks), corner, block = self._shown.heat_map.picture((top, left), (rows, columns), most)
        low, high = self._extremes
        # Means lie closer together than elements do.
        if block != (1, 1) and (finite := means[marks <= heat.IN_RANGE]).size:
            low, high = float(finite.min()), float(finite.max())
        if is_signed := low < 0 < high:
            low, high = -max(-low, high), max(-low, high)
        colours = np.where(marks, _LEVELS + marks, heat.levels(means, low, high, _LEVELS))
        return {
            "top": corner[0],
            "left": corner[1],
            "block": block,
            "width": means.shape[1],
            "colours": _encoded(colours),
            "isSigned": is_signed,
            "low": f"{low:.3g}",
            "high": f"{high:.3g}",
        }

    def grid(self, top: int, left: int, rows: int, columns: int) -> Json:
        shown, plane = self._shown, self._shown.plane
        window = plane.cells[top : top + min(rows, _MOST_CELLS), left : left + min(columns, _MOST_CELLS)]
        marks = (
            heat.reduce(window, (1, 1), shown.ranges).marks
            if shown.statistics
            else np.zeros(window.shape, int)
        )
        return {
            "rows": [_joined(plane.along(plane.rows, top + n)) for n in range(window.shape[0])],
            "columns": [_joined(plane.along(plane.columns, left + n)) for n in range(window.shape[1])],
            "texts": [[visible(element_text(each)) for each in row] for row in window],
            "marks": marks.tolist(),
        }

    def cell(self, row: int, column: int) -> Json:
        plane = self._shown.plane
        text = visible(element_text(plane.cells[row, column], longest=2000))
        return {"row": row, "column": column, "text": f"{plane.index_of(row, column)} = {text}"}

    def find(self, what: str, row: int, column: int, step: int) -> Json:
        """The next "nan", "inf" or "range". With no NaN, the first means the second."""
        shown, statistics = self._shown, self._numbers
        tests: dict[str, Callable[[Array], Array]] = {
            "nan": np.isnan if statistics.nan else np.isinf,
            "inf": np.isinf,
            "range": lambda piece: in_ranges(piece, shown.ranges),
        }
        if found := shown.plane.find(lambda piece: tests[what](as_reals(piece)), (row, column), step):
            return self.cell(*found)
        wanted = {"nan": "NaN or Inf", "inf": "Inf", "range": "element in the ranges"}[what]
        is_whole = shown.plane.part.size == math.prod(shown.shape)
        raise CannotShow(f"There is no {wanted}{'' if is_whole else ' in this slice'}.")

    def locate(self, text: str) -> Json:
        shape, index = self._shown.shape, list(map(int, re.findall(r"-?\d+", text)))
        if (
            re.search(r"[^-\d\s,\[\]()]", text)
            or len(index) != len(shape)
            or not all(-size <= n < size for n, size in zip(index, shape, strict=True))
        ):
            raise CannotShow(f"{text} is not an element of the shape {list(shape)}.")
        if cell := self._shown.plane.cell_of([n % size for n, size in zip(index, shape, strict=True)]):
            return self.cell(*cell)
        raise CannotShow(f"{index} is outside this slice.")

    def images(self, channels: str, first: int, height: int, width: int) -> Json:
        """As many tiles as fit, each as large as that allows."""
        plane, (low, high) = self._shown.plane, self._extremes
        with _refusing():
            batch = images.Images(plane.part, channels)
        side, count = _tiling(batch, height, width)
        is_bytes = plane.part.dtype == np.uint8 and high > 1
        black, white = (0, 255) if is_bytes else (0, 1) if 0 <= low <= high <= 1 else (low, high)
        first, kept, tiles = min(first, batch.count - 1), sorted([*plane.rows, *plane.columns]), []
        for tile in map(batch.tile, range(first, min(first + count, batch.count))):
            colours, marks = images.pixels(tile, min(side, _MOST_SIDE), black, white)
            fixed = {kept[axis]: plane.along([kept[axis]], n)[0] for axis, n in tile.index_.items()}
            index = (
                fixed.get(axis, each if isinstance(each, int) else ":")
                for axis, each in enumerate(plane.taken)
            )
            label = f"[{','.join(map(str, index))}]"
            tiles.append(
                {
                    "label": label,
                    "width": marks.shape[1],
                    "pixels": _encoded(colours),
                    "marks": _encoded(marks),
                }
            )
        scale = side / max(batch.height, batch.width)
        return {
            "tiles": tiles,
            "size": [max(round(batch.height * scale), 1), max(round(batch.width * scale), 1)],
            "first": first,
            "page": count,
            "count": batch.count,
            "channels": batch.channels,
            "caption": f"{counted(batch.count, 'image')} of {batch.height} by {batch.width}, "
            f"with black at {black:.3g} and white at {white:.3g}",
        }

    def histogram(self) -> Json:
        statistics, part, (low, high) = self._numbers, self._shown.plane.part, self._extremes
        if not statistics.finite:
            raise CannotShow("No element is finite.")
        # A bin for each of a few integers.
        bins = min(int(high - low) + 1, _BINS) if isinstance(low, int) or low == high else _BINS
        counts = histogram(part, statistics, bins, _MOST_BINNED) if low < high else [statistics.finite]
        edges = [f"{low * (1 - n / bins) + high * (n / bins):.4g}" for n in range(bins + 1)]
        is_each = low == high or (isinstance(low, int) and high - low < _BINS)
        sample = f", from a sample of {_MOST_BINNED:,}" if part.size > _MOST_BINNED and low < high else ""
        return {
            "counts": counts,
            "labels": [str(low + n) if is_each else f"{edges[n]} to {edges[n + 1]}" for n in range(bins)],
            "ends": [f"{low:.4g}", f"{high:.4g}"],
            "caption": f"{counted(statistics.finite, 'finite element')}{sample}",
        }

    def save(self, path: str) -> Json:
        return {"text": f"Wrote {save_array(path, self._shown.plane.part)}."}

    @property
    def _shown(self) -> _Shown:
        if self._current is None:
            raise CannotShow("The script has gone on.")
        return self._current

    @property
    def _numbers(self) -> Statistics:
        if self._shown.statistics is None:
            raise CannotShow("Its elements are not numbers.")
        return self._shown.statistics

    @property
    def _extremes(self) -> tuple[float, float]:
        return (self._numbers.minimum, self._numbers.maximum) if self._numbers.finite else (0, 0)

    def _remember(self, subject: str, stop: int, elements: Array, is_needed: bool) -> None:
        if subject != self._subject:
            self._subject, self._latest, self._previous = subject, None, None
        if self._latest and self._latest.stop != stop:
            self._previous, self._latest = self._latest, None
        if elements.nbytes <= _MOST_REMEMBERED or (is_needed and elements.size <= MOST_LAID_OUT):
            self._latest = _Memory(stop, elements.copy())

    def _difference(self, elements: Array, stop: int) -> tuple[Array, str]:
        if not (previous := self._previous):
            raise CannotShow("No earlier value has been kept. The difference will show at the next stop.")
        if previous.elements.shape != elements.shape:
            raise CannotShow(
                f"The shape has changed from {list(previous.elements.shape)} to {list(elements.shape)}."
            )
        if "other" in map(kind_of, (elements, previous.elements)):
            raise CannotShow("Its elements are not numbers, so they have no difference.")
        when = "the previous stop" if stop == previous.stop + 1 else f"{stop - previous.stop} stops ago"
        return subtract(elements, previous.elements), f"This is the difference from {when}."


def _elements(view: TensorView) -> Array:
    if view.elements is None:
        raise CannotShow(f"It is {view.note or f'on the device {view.device}'}.")
    if view.parts:
        raise CannotShow(f"It is {view.spec} {view.note}. View one of its parts: {', '.join(view.parts)}.")
    return np.asarray(view.elements)


def _tiling(batch: images.Images, height: int, width: int) -> tuple[int, int]:
    """The longer side of a tile, and how many fit."""

    def fitting(side: int) -> int:
        tall, wide = (side * each / max(batch.height, batch.width) for each in (batch.height, batch.width))
        return int(height // (tall + _TILE_MARGINS[0])) * int(
            width // (max(wide, _SMALLEST_TILE) + _TILE_MARGINS[1])
        )

    sides = range(min(max(height, width), _MOST_SIDE), _SMALLEST_TILE, -8)
    side = next((each for each in sides if fitting(each) >= batch.count), _SMALLEST_TILE)
    return side, max(min(fitting(side), _MOST_CELLS), 1)


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CannotShow(str(error)) from None


def _joined(indices: list[int]) -> str:
    return ",".join(map(str, indices))


def _encoded(array: Array) -> str:
    return base64.b64encode(array.astype(np.uint8).tobytes()).decode()

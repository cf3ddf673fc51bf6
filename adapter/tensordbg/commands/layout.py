"""An array's elements as lines, each of which begins with the index of its first."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensordbg.commands.output import Line, line
from tensordbg.commands.syntax import CommandError
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.ranges import Ranges, in_ranges
from tensordbg.tensors.text import element_text

# A larger array shows only the ends of each axis, unless all is asked for.
MOST_UNASKED, MOST_PRINTED = 2000, 5_000_000
_EDGE = 3


@dataclass(frozen=True, slots=True)
class Printout:
    array: Array
    # Elements within any of these are marked.
    ranges: Ranges = ()

    def lines(self, width: int, shows_all: bool) -> list[Line]:
        array = self.array
        if shows_all and array.size > MOST_PRINTED:
            raise CommandError(
                f"{array.size:,} elements are too many to print. Take a slice, or write them with -w."
            )
        is_whole = shows_all or array.size <= MOST_UNASKED
        axes = [
            range(size) if is_whole or size <= 2 * _EDGE else [*range(_EDGE), *range(size - _EDGE, size)]
            for size in array.shape
        ]
        lines = list(itertools.islice(self._lines(axes, width, None), None if is_whole else MOST_UNASKED))
        return lines + (
            []
            if is_whole
            else [line("Some elements are left out. -a prints all, and @[i,j] goes to one.", "dim")]
        )

    def around(self, index: tuple[int, ...], width: int) -> list[Line]:
        shape = self.array.shape
        if len(index) != len(shape) or not all(
            -size <= n < size for n, size in zip(index, shape, strict=True)
        ):
            raise CommandError(
                f"{list(index)} is not an element of the last tensor, whose shape is {list(shape)}."
            )
        index = tuple(n % size for n, size in zip(index, shape, strict=True))
        reaches = [*[0] * len(shape), 2, _EDGE][-len(shape) :]
        axes = [
            range(max(n - r, 0), min(n + r + 1, size))
            for n, r, size in zip(index, reaches, shape, strict=True)
        ]
        return [
            line(f"{list(index)} = {element_text(self.array[index])}", "heading"),
            *self._lines(axes, width, index),
        ]

    def _lines(
        self, axes: Sequence[Sequence[int]], width: int, chosen: tuple[int, ...] | None
    ) -> Iterator[Line]:
        if not self.array.ndim or not self.array.size:
            yield from [line(element_text(self.array[()]))] if self.array.size else []
            return
        part = self.array[np.ix_(*axes)]
        texts, marks = list(map(element_text, part.flat)), in_ranges(part, self.ranges).reshape(-1).tolist()
        cell, gutter = max(map(len, texts)) + 1, len(str([size - 1 for size in self.array.shape]))
        columns, together = axes[-1], max((width - gutter) // (cell + 1), 1)
        position, previous = 0, None
        for row in itertools.product(*axes[:-1]):
            if previous and any(new > old + 1 for new, old in zip(row, previous, strict=True)):
                yield line("…", "dim")
            previous = row
            for start in range(0, len(columns), together):
                segments = line(str([*row, columns[start]]).ljust(gutter), "dim")
                for n in range(start, min(start + together, len(columns))):
                    segments += line(" …", "dim") if n and columns[n] > columns[n - 1] + 1 else []
                    is_marked = (*row, columns[n]) == chosen if chosen else marks[position]
                    # With a star, for the Debug Console and for files.
                    segments.append(
                        (texts[position].rjust(cell) + "*", "mark")
                        if is_marked
                        else (texts[position].rjust(cell) + " ", "")
                    )
                    position += 1
                segments[-1] = (segments[-1][0].rstrip(), segments[-1][1])
                yield segments

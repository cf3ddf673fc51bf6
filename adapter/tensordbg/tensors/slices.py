"""The elements of an array as a tree in which no level is longer than a page."""

from dataclasses import dataclass

from tensordbg.tensors.device import Elements

PAGE = 100


@dataclass(frozen=True, slots=True)
class Page:
    """Rows `start` to `stop` of an array, which keep their indices in the whole."""

    whole: Elements
    start: int
    stop: int

    @property
    def rows(self) -> Elements:
        return self.whole[self.start : self.stop]

    def children(self) -> list[tuple[str, object]]:
        stride = 1
        while self.stop - self.start > stride * PAGE:
            stride *= PAGE
        starts = range(self.start, self.stop, stride)
        if stride == 1:
            return [(f"[{row}]", self.whole[row]) for row in starts]
        pages = (Page(self.whole, start, min(start + stride, self.stop)) for start in starts)
        return [(f"[{page.start}:{page.stop}]", page) for page in pages]


def slices(array: Elements) -> list[tuple[str, object]]:
    return Page(array, 0, len(array)).children() if array.ndim else []

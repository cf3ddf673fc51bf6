"""Where each line of the text that ran is in the text as it is now.

Only the two texts are compared, so typing, undoing and a change on disk all come to the same. A line
that occurs once in both is an anchor, from which a stretch of equal lines grows in both directions.
A line with two possible places gets none.
"""

import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tensordbg.store.outline import Outline, outline_of

# A shorter stretch in another function may well be other code that reads the same.
_FEWEST_MOVED_LINES = 3
_MARGIN = 50


@dataclass(frozen=True, slots=True)
class LineMap:
    """Lines count from 1. One that was changed, or is in doubt, is in neither table."""

    new: dict[int, int]
    old: dict[int, int]

    def shift(self, first: int, last: int) -> int | None:
        """How far these old lines have moved, if they are all still there and together."""
        if (moved := self.new.get(first)) is None:
            return None
        is_whole = all(self.new.get(line) == line + moved - first for line in range(first + 1, last + 1))
        return moved - first if is_whole else None


@functools.lru_cache(maxsize=64)
def follow(old_text: str, new_text: str) -> LineMap:
    old, new = outline_of(old_text), outline_of(new_text)
    # Most edits are small, so only the part around them is searched.
    shortest, growth = min(len(old.lines), len(new.lines)), len(new.lines) - len(old.lines)
    same_start, same_end = (_agreement(old.lines[::way], new.lines[::way]) for way in (1, -1))
    start = max(min(same_start, shortest - same_end) - _MARGIN, 0)
    end = len(old.lines) - max(min(same_end, shortest - same_start) - _MARGIN, 0)
    found = {a + 1: a + 1 for a in range(start)}
    if old.lines == new.lines:
        found = {line: line for line in range(1, shortest + 1)}
    else:
        pairs = _pairs(_part(old, start, end), _part(new, start, end + growth))
        found |= {start + a + 1: start + b + 1 for a, b in pairs}
        rest = range(end, len(old.lines))
        found |= {a + 1: a + growth + 1 for a in rest if old.is_code(a) == new.is_code(a + growth)}
    return LineMap(found, dict(zip(found.values(), found, strict=True)))


def _agreement(old: list[str], new: list[str]) -> int:
    return next(itertools.compress(itertools.count(), map(operator.ne, old, new)), min(len(old), len(new)))


def _part(outline: Outline, start: int, end: int) -> Outline:
    return Outline(outline.lines[start:end], outline.scopes[start:end], [])


def _pairs(old: Outline, new: Outline) -> list[tuple[int, int]]:
    old_keys, new_keys = (list(zip(each.scopes, each.lines, strict=True)) for each in (old, new))
    anchors = list(_unique_pairs(old_keys, new_keys))
    certain = dict(anchors)
    anchors += [*_unique_pairs(old.lines, new.lines), (0, 0), (len(old.lines) - 1, len(new.lines) - 1)]
    claims: set[tuple[int, int]] = set()
    grown: set[tuple[int, int]] = set()
    for anchor in anchors:
        if anchor not in grown:
            stretch = _stretch(old.lines, new.lines, *anchor)
            grown.update(stretch)
            is_long = sum(bool(old.lines[a]) for a, _ in stretch) >= _FEWEST_MOVED_LINES
            claims.update(
                (a, b)
                for a, b in stretch
                if old.scopes[a] == new.scopes[b] or (is_long and old.is_code(a) == new.is_code(b))
            )
    taken = set(certain.values())
    open_claims = [(a, b) for a, b in claims if a not in certain and b not in taken]
    olds, news = Counter(a for a, _ in open_claims), Counter(b for _, b in open_claims)
    settled = [(a, b) for a, b in open_claims if olds[a] == 1 == news[b]]
    left = _in_order(old_keys, new_keys, certain.keys() | olds.keys(), taken | news.keys())
    return [*certain.items(), *settled, *left]


def _unique_pairs(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterable[tuple[int, int]]:
    old_counts, new_counts, places = Counter(old), Counter(new), {key: b for b, key in enumerate(new)}
    return ((a, places[key]) for a, key in enumerate(old) if old_counts[key] == 1 == new_counts.get(key))


def _stretch(old: list[str], new: list[str], a: int, b: int) -> list[tuple[int, int]]:
    if old[a] != new[b]:
        return []
    start, end, shift = a, a + 1, b - a
    while min(start, start + shift) > 0 and old[start - 1] == new[start - 1 + shift]:
        start -= 1
    while end < len(old) and end + shift < len(new) and old[end] == new[end + shift]:
        end += 1
    return [(index, index + shift) for index in range(start, end)]


def _in_order(
    old: Sequence[Hashable], new: Sequence[Hashable], old_used: set[int], new_used: set[int]
) -> Iterator[tuple[int, int]]:
    """Equal lines of one function whose neighbours have all changed, if there are as many as before."""
    left: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, (keys, used) in enumerate([(old, old_used), (new, new_used)]):
        for index in range(len(keys)):
            if index not in used:
                left[keys[index]][side].append(index)
    for olds, news in left.values():
        if len(olds) == len(news):
            yield from zip(olds, news, strict=True)

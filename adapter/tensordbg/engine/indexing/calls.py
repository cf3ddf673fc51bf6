"""Tells a call that begins a new graph from one that has been seen."""

import sys
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from tensordbg.engine.faults import Guard
from tensordbg.engine.origins import running_frames
from tensordbg.engine.positions import Owner, Positions
from tensordbg.engine.sources import source_of
from tensordbg.graph.site import Place
from tensordbg.tensors.view import Shape, widest_shape

# These bound the cost of a script that makes new graphs for ever.
MOST_VARIANTS, MOST_GRAPHS = 32, 1000
_MOST_REMEMBERED = 10_000
_USER = Owner.USER

Shapes = tuple[Shape, ...]


@dataclass(frozen=True, slots=True)
class Call:
    """Its title names a table, and is the same in every launch."""

    title: str
    callers: tuple[Place, ...] = ()


NO_CALL = Call("eager code")


class Calls:
    def __init__(self, positions: Positions, guard: Guard) -> None:
        self._positions = positions
        self._guard = guard
        self._known: dict[Hashable, Call] = {}
        self._shapes: dict[Hashable, Shapes] = {}
        self._variants: Counter[str] = Counter()

    def note(self, name: str, what: Hashable, shapes: Shapes, is_called: bool) -> tuple[Call, bool]:
        """With whether it is new: from other lines, or with a size that has not varied before."""
        # A known call makes no further one: pydevd traces each.
        positions, lines = self._positions, list[object]()
        frame = sys._getframe(2) if is_called else None
        while frame:
            code = frame.f_code
            if (positions.owners.get(code.co_filename) or positions.owner(code.co_filename)) is _USER:
                lines += (code.co_filename, code.co_firstlineno, frame.f_lasti)
            frame = frame.f_back
        key = (name, what, *lines)
        if call := self._known.get((key, shapes)):
            return call, False
        return self._guard.call(self._meet, name, key, shapes, is_called) or (NO_CALL, False)

    def _meet(self, name: str, key: Hashable, shapes: Shapes, is_called: bool) -> tuple[Call, bool]:
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
            self._shapes.clear()
        positions, frames = self._positions, running_frames(sys._getframe() if is_called else None)
        callers = tuple(
            positions.of(f).place for f in frames if positions.owner(f.f_code.co_filename) is _USER
        )
        texts = (source_of(each.span.file).line(each.span.line).strip() for each in callers)
        call = self._known[key, shapes] = Call("\n".join([name, *texts]), callers)
        before = self._shapes.get(key)
        after = tuple(map(widest_shape, before, shapes)) if before and len(before) == len(shapes) else shapes
        has_room = self._variants[call.title] < MOST_VARIANTS and len(self._variants) < MOST_GRAPHS
        if after == before or not has_room:
            return call, False
        self._shapes[key] = after
        self._variants[call.title] += is_called
        return call, True

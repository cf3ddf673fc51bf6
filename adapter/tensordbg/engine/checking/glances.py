"""A creation stack that is cheap enough to note for every forward op, in case its gradient goes wrong."""

import itertools
import sys
from collections.abc import Iterable, Sequence
from types import CodeType, FrameType
from typing import NamedTuple

from tensordbg.engine import stacks
from tensordbg.engine.positions import Owner, Positions
from tensordbg.graph.run import Tensor
from tensordbg.graph.site import Place

# The code and the instruction of each of the user's frames, innermost first.
Glance = Sequence[tuple[CodeType, int]]
_USER = Owner.USER


class Forward(NamedTuple):
    """What is known of a gradient's forward node."""

    op: str
    glance: Glance
    scope: str = ""
    inputs: Sequence[Tensor] = ()
    outputs: Sequence[Tensor] = ()
    # Places that are further in than the glance.
    within: tuple[Place, ...] = ()


def glance(positions: Positions) -> Glance:
    frame: FrameType | None = sys._getframe(1)
    found, owners, callers = [], positions.owners, stacks.callers
    while frame:
        code = frame.f_code
        if (owners.get(code.co_filename) or positions.owner(code.co_filename)) is _USER:
            found.append((code, frame.f_lasti))
        frame = (callers and callers.get(frame)) or frame.f_back
    return found


def places(positions: Positions, frames: Iterable[tuple[CodeType, int]]) -> tuple[Place, ...]:
    return tuple(
        positions.at(code, next(itertools.islice(code.co_positions(), max(instruction, 0) // 2, None))).place
        for code, instruction in frames
        if positions.owner(code.co_filename) is _USER
    )

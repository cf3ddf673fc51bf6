"""Joins the stacks of threads that take turns, so that each reads as called by the one that waits for it."""

import contextlib
from collections.abc import Iterator
from types import FrameType

# For the frame with which a turn began: the frame that counts as its caller, and the replica that it runs.
callers: dict[FrameType, FrameType] = {}
_replicas: dict[FrameType, int | None] = {}
# The innermost frames of the threads that wait for their next turn.
waiting: set[FrameType] = set()


@contextlib.contextmanager
def joined(frame: FrameType, caller: FrameType, replica: int | None) -> Iterator[None]:
    callers[frame], _replicas[frame] = caller, replica
    try:
        yield
    finally:
        del callers[frame], _replicas[frame]


def replica_of(frame: FrameType | None) -> int | None:
    while frame and frame not in _replicas:
        frame = frame.f_back
    return _replicas[frame] if frame else None

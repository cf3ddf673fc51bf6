"""A step in native code. gdb gives one up at any stop, even an unseen one, so this takes it up again."""

from dataclasses import dataclass
from typing import Literal

from tensordbg.native.stack import NativeFrame
from tensordbg.native.target import Thread

ARRIVED, LEFT = "arrived", "left"


@dataclass(frozen=True, slots=True)
class Step:
    motion: Literal["into", "over", "out"]
    thread: Thread
    start: NativeFrame
    depth: int
    # The system's id of the Python thread that stops if the step leaves native code.
    landing: int

    def next(self, frames: list[NativeFrame], has_ended_line: bool) -> tuple[str, int]:
        """gdb's command and its frame; or that the step has arrived, or has left the user's native code."""
        deeper = len(frames) - self.depth
        # How many frames have to return first.
        returning = {"into": 0, "over": deeper, "out": deeper + 1}[self.motion]
        goal = next((each for each in frames[max(returning, 0) :] if self._can_end_in(each)), None)
        if goal is None:
            return LEFT, 0
        if goal.level:
            return "-exec-finish", goal.level - 1
        if deeper or has_ended_line or (goal.path, goal.line) != (self.start.path, self.start.line):
            return ARRIVED, 0
        return "-exec-step" if self.motion == "into" else "-exec-next", 0

    def _can_end_in(self, frame: NativeFrame) -> bool:
        return frame.is_users or (bool(frame.path) and frame.path == self.start.path)

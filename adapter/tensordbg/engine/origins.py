"""Reading a node's creation stack off the Python stack."""

import dataclasses
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType, TracebackType

from tensordbg.engine import stacks
from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.moments import FrameId, Moments, frame_id
from tensordbg.engine.positions import Owner, Positions
from tensordbg.graph.site import Moment, Place, Role


@dataclass(frozen=True, slots=True)
class Mark:
    """What a framework's frame says about the nodes that are made beneath it."""

    # A layer's name.
    label: str = ""
    # The user's line that constructed the layer or, with no label, that wired it into a model.
    declaration: Place | None = None
    # A trace begins here: the frames further out are not part of this graph.
    is_boundary: bool = False
    # What is called from here is graph code, although it runs eagerly.
    is_graph: bool = False
    # Anything else, for the runtime to find in `Capture.subjects`.
    subject: object = None


@dataclass(slots=True)
class Capture:
    # Innermost first.
    stack: list[Place] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    subjects: list[object] = field(default_factory=list)
    # How many of the places are graph code that runs eagerly.
    graph_depth: int = 0
    # For each moment, its frame and the frame that it has called.
    frames: dict[Moment, tuple[FrameType, FrameType | None]] = field(default_factory=dict)
    # The index in the stack of a layer's declaration, until the layer's caller is reached.
    last_layer: int | None = None

    def shadow_layer(self) -> None:
        if self.last_layer is not None:
            layer = self.stack[self.last_layer]
            self.stack[self.last_layer] = dataclasses.replace(layer, role=Role.SHADOWED)
            self.last_layer = None


def running_frames(frame: FrameType | None) -> Iterator[FrameType]:
    callers = stacks.callers
    while frame:
        yield frame
        frame = (callers and callers.get(frame)) or frame.f_back


def arguments_of(frame: FrameType) -> dict[str, object]:
    """What the function's parameters hold now."""
    names, gathered, by_keyword, values = inspect.getargvalues(frame)
    return {name: values[name] for name in (*names, gathered, by_keyword) if name in values}


def raising_frames(traceback: TracebackType) -> dict[FrameType, int]:
    """Innermost first, with the instruction at which each was. A `finally` block may have run since."""
    entries: list[TracebackType] = [traceback]
    while following := entries[-1].tb_next:
        entries.append(following)
    callers = {frame: frame.f_lasti for frame in running_frames(entries[-1].tb_frame)}
    return callers | {entry.tb_frame: entry.tb_lasti for entry in reversed(entries)}


class Origins(threading.local):
    """Each thread follows its own frames; `markers` and `positions` are shared."""

    def __init__(
        self,
        positions: Positions,
        frameworks: Frameworks,
        markers: dict[int, Callable[[FrameType], Mark]],
        moments: type[Moments] = Moments,
    ) -> None:
        self._positions = positions
        self._markers = markers
        self._frameworks = frameworks
        self.moments = moments(positions, frameworks)
        self._declared: dict[FrameId, tuple[FrameType, Place, Moment]] = {}

    def with_moments(self, moments: type[Moments]) -> "Origins":
        """One that follows frames for itself, and in another way."""
        return Origins(self._positions, self._frameworks, self._markers, moments)

    def mark(self, code: CodeType, read: Callable[[FrameType], Mark]) -> None:
        self._markers[id(code)] = read

    def capture(self, frames: Mapping[FrameType, int] | None = None) -> Capture:
        """Of this thread's stack, or of frames as `raising_frames` gives them."""
        capture = Capture()
        # The file of a generated block whose own function has not been reached yet.
        block_file = None
        callee = None
        frames = frames or {f: f.f_lasti for f in self._close_returned()}
        for frame, instruction in frames.items():
            path = frame.f_code.co_filename
            owner = self._positions.owner(path)
            if marker := self._markers.get(id(frame.f_code)):
                mark = marker(frame)
                if mark.is_boundary:
                    self._add_outside(capture, frame)
                    break
                self._add_mark(capture, frame, mark)
            elif owner is Owner.USER:
                if path != block_file:
                    self._add_user_frame(capture, frame, callee, instruction)
                block_file = path if self._positions.is_helper(frame.f_code) else None
            elif owner is Owner.LIBRARY:
                capture.stack.append(self._positions.of(frame, instruction).place)
            callee = frame
        return capture

    def settle(self, runs_graph: bool = False) -> None:
        """Building is over for now: completes what was learnt, and holds no frame any longer."""
        self._close_returned()
        self.moments.release(runs_graph)
        self._declared.clear()

    def forget(self) -> None:
        """An eager run is over. Otherwise a training loop's moments would pile up."""
        self.settle()
        self.moments.forget()

    def end_trace(self) -> None:
        self._close_returned()

    def _close_returned(self) -> list[FrameType]:
        frames = list(running_frames(sys._getframe(2)))
        running = {(id(frame), id(frame.f_code)) for frame in frames}
        for innermost in list(stacks.waiting):
            running.update(map(frame_id, running_frames(innermost)))
        self.moments.close_returned(running)
        self._declared = {key: kept for key, kept in self._declared.items() if key in running}
        return frames

    def _add_user_frame(
        self, capture: Capture, frame: FrameType, callee: FrameType | None, instruction: int
    ) -> None:
        position = self._positions.of(frame, instruction)
        capture.shadow_layer()
        moment = self.moments.current(frame, callee, position)
        item = self.moments.item(frame, position)
        capture.stack.append(Place(position.place.span, position.place.function, Role.USER, moment, item))
        if moment:
            capture.frames[moment] = (frame, callee)
            if stacks.callers and moment.invocation:
                moment.invocation.replica = stacks.replica_of(frame)

    def _add_mark(self, capture: Capture, frame: FrameType, mark: Mark) -> None:
        if mark.subject is not None:
            capture.subjects.append(mark.subject)
        if mark.is_graph:
            capture.graph_depth = len(capture.stack)
        if mark.label:
            capture.labels.append(mark.label)
        elif mark.declaration:
            capture.shadow_layer()
        capture.last_layer = len(capture.stack) if mark.label and mark.declaration else None
        if not mark.declaration:
            return
        kept = self._declared.get(frame_id(frame))
        if not kept or kept[1] is not mark.declaration:
            kept = (frame, mark.declaration, Moment(mark.declaration.span))
            self._declared[frame_id(frame)] = kept
        place = Place(mark.declaration.span, mark.declaration.function, Role.DECLARATION, kept[2])
        capture.stack.append(place)

    def _add_outside(self, capture: Capture, boundary: FrameType) -> None:
        if any(place.is_shown for place in capture.stack):
            return
        outer = (
            f for f in running_frames(boundary) if self._positions.owner(f.f_code.co_filename) is Owner.USER
        )
        if frame := next(outer, None):
            capture.stack.append(dataclasses.replace(self._positions.of(frame).place, role=Role.OUTSIDE))

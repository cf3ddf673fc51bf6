"""A node stop: its call stack, and moving through the part of the run that has already happened."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

from tensordbg.checks.finding import Finding
from tensordbg.engine import lineage, triggers
from tensordbg.engine.armed import Target
from tensordbg.engine.breakpoints import DataBreakpoint, NameBreakpoint
from tensordbg.engine.expressions import Context
from tensordbg.engine.lineage import Viewpoint
from tensordbg.engine.moments import frame_id
from tensordbg.engine.sources import own_line, source_of
from tensordbg.engine.stepping import Motion, Step
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node
from tensordbg.graph.run import Activation, Execution, Tensor
from tensordbg.graph.site import Place, Role, Span
from tensordbg.tensors.view import Spec

if TYPE_CHECKING:
    from tensordbg.engine.orders import Order

MOST_PRODUCERS = 5
# At each end of the path from a culprit to the harm.
MOST_FOLLOWERS = 10


@dataclass(frozen=True, slots=True)
class Frame:
    name: str
    place: Place | None
    execution: Execution
    # Otherwise it is a frame of the user's code that built the node, and has returned.
    is_node: bool = True

    @property
    def span(self) -> Span | None:
        """An operation that spans lines is shown from the line of its operator."""
        if self.place is None:
            return None
        span, line = self.place.span, own_line(self.place.span)
        if line == span.line:
            return span
        text = source_of(span.file).lines[line - 1]
        return dataclasses.replace(span, line=line, column=len(text) - len(text.lstrip()))


@dataclass(eq=False)
class Stop:
    watch: Watch
    # The latest execution, and the one that is shown: earlier after a step back.
    head: Execution
    cursor: Execution
    # The user's frames that are running, innermost first.
    live: Sequence[FrameType]
    hits: Sequence[Target] = ()
    error: BaseException | None = None
    # The run is over, and this is why it stops there.
    order: "Order | None" = None
    finding: Finding | None = None
    # It shows nodes that the script has long left behind.
    is_over: bool = False
    _frames: list[Frame] = field(default_factory=list)

    @property
    def viewpoint(self) -> Viewpoint:
        return Viewpoint(self.watch.run, self.cursor, self.cursor.index)

    @property
    def is_at_culprit(self) -> bool:
        return self.finding is not None and self.cursor is self.finding.culprit

    @property
    def reason(self) -> str:
        if self.is_at_culprit or (self.error and self.cursor is self.head):
            return "exception"
        if not self.hits:
            return "step"
        kinds = {NameBreakpoint: "function breakpoint", DataBreakpoint: "data breakpoint"}
        return kinds.get(type(self.hits[0][0]), "breakpoint")

    @property
    def description(self) -> str:
        if self.finding and self.is_at_culprit:
            return f"{self.finding.check} at {self.cursor.node.name} in run {self.watch.run.number}"
        verb = "Failed at" if self.reason == "exception" else "Paused at"
        behind = self.head.index - self.cursor.index
        past = f", {behind} back" if behind else ""
        run = f"run {self.watch.run.number}{' (changed)' if self.watch.run.injected else ''}"
        return (
            f"Paused after {run}"
            if self.order and not behind
            else f"{verb} {self.cursor.node.name} in {run}{past}"
        )

    def frames(self) -> list[Frame]:
        """What stands above the live Python frames."""
        if not self._frames:
            self._frames = [*self._node_frames(), *self._building_frames()]
        return self._frames

    def context(self, frame: Frame) -> Context:
        execution, viewpoint = frame.execution, self.viewpoint.at(frame.execution)
        if self.finding and execution in self.finding.path:
            viewpoint = Viewpoint(execution.run or self.watch.run, execution, execution.index)
        return self.watch.context(viewpoint, frame.place, self.live)

    def move(self, motion: Motion) -> bool:
        """Moves within what has already run. False if the script itself has to go on."""
        executions = self.watch.run.executions
        position = self.cursor.index - executions[0].index
        if motion in ("back", "reverse"):
            earlier = list(itertools.islice(executions, position))[::-1]
            nodes = [each for each in earlier if each.node.source != "argument"] or [self.cursor]
            if motion == "back" or not self._move_to_first(earlier, None):
                self._move_to(nodes[0 if motion == "back" else -1], [])
            return True
        later = itertools.islice(executions, position + 1, self.head.index - executions[0].index + 1)
        return self._move_to_first(later, Step(motion, self.cursor))

    def _move_to_first(self, executions: Iterable[Execution], step: Step | None) -> bool:
        for execution in executions:
            hits = [t for t in self.watch.targets(execution) if self._would_stop(t, execution)]
            is_last = (
                (self.error is not None or self.order is not None or self.is_over)
                and execution is self.head
                and step is not None
            )
            if hits or is_last or (step and step.ends_at(execution, execution.node.ends_line)):
                self._move_to(execution, hits)
                return True
        return False

    def _would_stop(self, target: Target, execution: Execution) -> bool:
        """Hit counts are of real executions, so here only the ones that did stop count."""
        point = target[0]
        if point.hit_condition or point.log_message:
            return (point.id, execution.index) in self.watch.stopped_at
        with contextlib.suppress(Exception):
            return triggers.holds(point, self.watch.context_of(target, execution, self.live))
        return False

    def _move_to(self, execution: Execution, hits: Sequence[Target]) -> None:
        self.cursor, self.hits, self._frames = execution, hits, []

    def _node_frames(self) -> Iterable[Frame]:
        execution, origin = self.cursor, self.cursor.node.origin
        place = origin.site
        if origin.forward:
            # A breakpoint in a gradient function, or on the line that asked for the gradient.
            place = next((where for _, where in self.hits if where), place)
        yield Frame(_title(execution), place, execution)
        if origin.forward:
            forward = self.viewpoint.forward() or _stand_in(execution)
            yield Frame(f"forward: {_title(forward)}", forward.node.site, forward)
        if self.finding and self.finding.path and self.is_at_culprit:
            path = self.finding.path
            shown = (
                path if len(path) <= 2 * MOST_FOLLOWERS else [*path[:MOST_FOLLOWERS], *path[-MOST_FOLLOWERS:]]
            )
            yield from (Frame(f"→ {_title(each)}", each.node.site, each) for each in shown)
            return
        is_bad = Values(self.watch.engine.frameworks, self.viewpoint).is_bad
        # Any of its inputs may be why a node failed.
        makers = lineage.makers(execution) if self.reason == "exception" else []
        chain = lineage.producers(execution, is_bad, MOST_PRODUCERS)
        for producer in list(dict.fromkeys(makers + chain))[:MOST_PRODUCERS]:
            yield Frame(f"← {_title(producer)}", producer.node.site, producer)

    def _building_frames(self) -> Iterable[Frame]:
        execution = self.viewpoint.forward() or self.cursor
        seen: set[object] = set()
        running = {frame_id(frame) for frame in self.live}
        for place in lineage.creation_stack(execution):
            invocation = place.moment.invocation if place.moment else None
            if place.role is Role.USER and invocation and invocation.running not in running:
                if invocation not in seen:
                    yield Frame(f"{place.function} (built the node)", place, execution, is_node=False)
                seen.add(invocation)


def _title(execution: Execution) -> str:
    node = execution.node
    shapes = ", ".join(str(tensor.spec) for tensor in execution.outputs[:3])
    more = ", …" if len(execution.outputs) > 3 else ""
    loops = f" iteration {'.'.join(map(str, execution.iterations))}" if execution.iterations else ""
    return f"{node.name} ({node.op}) {shapes}{more}".rstrip() + loops


def _stand_in(gradient: Execution) -> Execution:
    """For a forward node that ran in an earlier run, or of which we cannot tell which execution."""
    origin = gradient.node.origin.forward
    assert origin
    output = Tensor(f"{origin.key[1]}:0", Spec("", None))
    return Execution(Node(origin), Activation(origin), gradient.index, (), (output,))

"""An eager run that is observed only for the index. It never stops, and keeps no value."""

import contextlib
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING

from tensordbg.engine import naming
from tensordbg.engine.eager import Attempt, EagerWatch
from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.moments import FrameId, Moments, frame_id, goes_on
from tensordbg.engine.origins import Capture
from tensordbg.engine.positions import Position, Positions
from tensordbg.graph.node import Node
from tensordbg.graph.run import Execution, Tensor
from tensordbg.graph.site import Moment
from tensordbg.tensors.view import Spec

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine
    from tensordbg.engine.indexing.calls import Call

# After this many nodes in a row that only repeat earlier ones, the script is taken to be in a loop.
MOST_REPEATS = 5_000
# An unrolled network has many, and its loss and gradients come after them.
MOST_REPEATS_IN_STEP = 25_000
MOST_NODES = 200_000


class Sketch(EagerWatch):
    """It goes on past the end of its run, whose results the next lines use."""

    keeps_values = False

    def __init__(self, engine: "Engine", number: int) -> None:
        super().__init__(engine, number)
        self._origins = engine.origins.with_moments(_BareMoments)
        self._made: dict[int, tuple[weakref.ref[object], Tensor]] = {}
        self._kinds: set[object] = set()
        self._last_news = 0
        self.is_whole = True

    @property
    def is_spent(self) -> bool:
        most = MOST_REPEATS_IN_STEP if self.engine.observer.thread.step else MOST_REPEATS
        return self.run.count - self._last_news > most or self.run.count > MOST_NODES

    def end_run(self, call: "Call | None") -> None:
        self.call, self._repeats = self.call or call, naming.Repeats()
        self.notes.clear()

    def capture(self) -> Capture:
        return self._origins.capture()

    def tensor(self, name: str, spec: Spec, value: object) -> Tensor:
        target, known = self._made.get(id(value), (type(None), None))
        return known if known and target() is value else Tensor(name, spec)

    def finish(
        self,
        attempt: Attempt,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        written: Sequence[object] = (),
    ) -> None:
        node = attempt.node
        kind = (node.name, *(id(place.span) for place in node.origin.stack))
        if kind not in self._kinds:
            self._kinds.add(kind)
            self._last_news = self.run.count
        self._admit(node, outputs)
        node.attributes = dict
        execution = Execution(node, self.activation, self.run.count, tuple(inputs), tuple(outputs))
        self.run.executions.append(execution)
        for tensor in outputs:
            with contextlib.suppress(TypeError):
                self._made[id(tensor.value)] = (weakref.ref(tensor.value), tensor)
            tensor.value, tensor.producer = None, execution

    def _note_graph_code(self, node: Node, depth: int) -> None:
        pass


class _BareMoments(Moments):
    """Tells one execution of a statement from the next, and reads no names."""

    def __init__(self, positions: Positions, frameworks: Frameworks) -> None:
        super().__init__(positions, frameworks)
        self._latest: dict[FrameId, tuple[Moment, int, FrameType | None]] = {}

    def current(self, frame: FrameType, callee: FrameType | None, position: Position) -> Moment | None:
        statement = position.statement
        if statement is None:
            return None
        # Only in a loop does it matter which call this is, so only there is its frame held.
        callee = callee if statement.loop and not self._positions.is_direct_call(callee) else None
        moment, instruction, earlier = self._latest.get(frame_id(frame), (None, 0, None))
        is_same = moment and moment.statement is statement.span
        if not (moment and is_same and goes_on(position, instruction, frame, lambda: callee is earlier)):
            moment = Moment(statement.span)
        self._latest[frame_id(frame)] = (moment, frame.f_lasti, callee)
        return moment

    def item(self, frame: FrameType, position: Position) -> None:
        return None

    def close_returned(self, running: set[FrameId]) -> None:
        self._latest = {key: latest for key, latest in self._latest.items() if key in running}

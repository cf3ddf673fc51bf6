"""Writes down one eager op for a trail: its node, its values, and what its line's names held."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import TYPE_CHECKING, Any

from tensordbg.engine import naming, snapshots
from tensordbg.engine.checking import glances
from tensordbg.engine.checking.glances import Forward
from tensordbg.engine.checking.ledger import Ledger
from tensordbg.engine.engine import Engine
from tensordbg.engine.moments import Moments, frame_id
from tensordbg.engine.names import frame_names
from tensordbg.engine.origins import Capture
from tensordbg.engine.positions import Position
from tensordbg.engine.retention import size_of
from tensordbg.engine.snapshots import Missing
from tensordbg.engine.sources import Statement, statement_of
from tensordbg.engine.values import Values
from tensordbg.graph.node import Node, Origin, Pass
from tensordbg.graph.run import Activation, Execution, Source, Tensor
from tensordbg.graph.site import Invocation, Moment, Place, Role
from tensordbg.tensors.lazy import np

if TYPE_CHECKING:
    from tensordbg.engine.checking.trail import Slot

# A culprit is among a trail's first nodes, and only for those are the script's names kept.
_MOST_WITH_NAMES = 4
_MOST_COPIED = 1 << 20


@dataclass(frozen=True, slots=True)
class Op:
    op: str
    pass_: Pass = "forward"
    # By default, the user's function.
    scope: str = ""
    name: str = ""
    forward: Forward | None = None
    attributes: Mapping[str, object] = field(default_factory=dict)
    compute: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    # How many of its outputs the script gets. The others are for its derivative.
    result_count: int | None = None
    # It brings data in.
    is_source: bool = False
    # Places that are further in than this thread's frames.
    within: tuple[Place, ...] = ()
    number: int = 0


class Scribe:
    def __init__(self, engine: Engine, ledger: Ledger) -> None:
        self._engine = engine
        self._ledger = ledger
        self._values = Values(engine.frameworks, None)
        self._origins = engine.origins.with_moments(_NoMoments)

    def operand(self, slot: "Slot") -> Tensor:
        if isinstance(slot.value, Tensor):
            return slot.value
        known = self._ledger.find(slot.key)
        if known and known.is_kept and slot.holder is None:
            return known
        tensor = Tensor(slot.name, self._ledger.spec_of(slot.value), self._ledger.hold(slot.value))
        return (
            replace(known, spec=tensor.spec, value=tensor.value, source=known.source or Source.copy(known))
            if known
            else tensor
        )

    def write(self, op: Op, inputs: Sequence["Slot"], outputs: Sequence["Slot"]) -> Execution:
        operands = tuple(map(self.operand, inputs))
        size, length = (
            max(each, default=0) for each in zip((0, 0), *map(self.weight, operands), strict=True)
        )
        capture, replica = self._origins.capture(), self._engine.thread.replica
        if length < _MOST_WITH_NAMES:
            self._keep_names(capture, operands, inputs)
        stack, forward = (*op.within, *capture.stack), self.recall(op.forward) if op.forward else None
        origin = Origin((self._engine.new_graph_number(), ""), op.op, stack, op.pass_, replica=replica)
        origin.forward = forward.node.origin if forward else None
        scope = op.scope or "/".join(reversed(capture.labels)) or naming.function_scope(stack)
        name = op.name or naming.node_name(op.op, naming.on_replica(scope, replica), op.pass_, origin.forward)
        origin.key = (origin.key[0], name)
        ledger = self._ledger
        made = tuple(
            Tensor(f"{name}:{n}", ledger.spec_of(s.value), ledger.copy(s.value))
            for n, s in enumerate(outputs)
        )
        shown, factors = made[: op.result_count], made[len(made[: op.result_count]) :]
        node = Node(origin, tuple(each.spec for each in shown), source="data" if op.is_source else None)
        node.attributes, node.compute = lambda: op.attributes, op.compute
        node.round = op.number or self._engine.last_run + 1
        size += sum(size_of(each.spec) for each in (*made, *(t for t in operands if not t.producer)))
        execution = Execution(
            node, Activation(_Weight(size, length + 1)), 0, operands, shown, factors=factors, forward=forward
        )
        for tensor in made:
            tensor.producer = execution
        return execution

    def weight(self, tensor: Tensor) -> tuple[int, int]:
        """The bytes and the nodes of the longest trail that ends with it."""
        body = tensor.producer.activation.body if tensor.producer else None
        return (body.size, body.length) if isinstance(body, _Weight) else (0, 0)

    def _keep_names(self, capture: Capture, operands: Sequence[Tensor], inputs: Sequence["Slot"]) -> None:
        """Gives the inputs that no node made their names, and the innermost line the values of its own."""
        identity, frames = self._engine.frameworks.identity, self._engine.user_frames()
        records = {identity(slot.key): tensor for slot, tensor in zip(inputs, operands, strict=True)}
        for given in (each for tensor in operands if tensor.source for each in tensor.source.tensors):
            records.setdefault(identity(given.value), given)
        for frame in frames if not all(each.name for each in records.values()) else ():
            for name, value in list(frame.f_locals.items()):
                if self._values.has_elements(value) and (known := records.get(identity(value))):
                    known.name = known.name or name
        for number, tensor in enumerate(records.values()):
            tensor.name = tensor.name or f"input {number}"
        depth = next((n for n, place in enumerate(capture.stack) if place.role is Role.USER), None)
        if depth is not None and (statement := statement_of(capture.stack[depth].span)):
            moment = self._moment(frames[0], statement, records)
            capture.stack[depth] = replace(capture.stack[depth], moment=moment)

    def _moment(self, frame: FrameType, statement: Statement, records: Mapping[Hashable, Tensor]) -> Moment:
        scope, names, before = statement.scope, frame_names(frame), dict[str, object]()
        own = scope.names if scope.parent else frozenset()
        for name in (own | statement.reads) & names.keys():
            value = names[name]
            if name in statement.reads and self._values.has_elements(value):
                known = records.get(self._engine.frameworks.identity(value))
                before[name] = known or self._copy(name, value)
            else:
                is_large = snapshots.is_container(value)
                before |= (
                    {name: Missing()}
                    if is_large
                    else snapshots.freeze({name: value}, self._engine.frameworks)
                )
        # By the time of a stop, another call of a function may have this frame's address.
        invocation = Invocation(scope.span, frame.f_globals, own, None if scope.parent else frame_id(frame))
        invocation.moments.append(Moment(statement.span, invocation, before))
        return invocation.moments[0]

    def _copy(self, name: str, value: object) -> object:
        view = self._values.view(value)
        is_small = (
            isinstance(view.elements, np.ndarray) and view.elements.size <= _MOST_COPIED and not view.parts
        )
        return Tensor(name, view.spec, np.array(view.elements)) if is_small else Missing()

    def recall(self, forward: Forward) -> Execution:
        for tensor in forward.outputs:
            if tensor.producer:
                return tensor.producer
        stack = forward.within + glances.places(self._engine.positions, forward.glance)
        replica = self._engine.thread.replica
        scope = naming.on_replica(forward.scope or naming.function_scope(stack), replica)
        name = naming.node_name(forward.op, scope, "forward", None)
        node = Node(Origin((self._engine.new_graph_number(), name), forward.op, stack, replica=replica))
        execution = Execution(node, Activation(node), 0, tuple(forward.inputs), tuple(forward.outputs))
        for slot, tensor in enumerate(forward.outputs):
            tensor.name = f"{name}:{slot}"
        return execution


@dataclass(frozen=True, slots=True, eq=False)
class _Weight:
    size: int
    length: int


class _NoMoments(Moments):
    def current(self, frame: FrameType, callee: FrameType | None, position: Position) -> None:
        return None

    def item(self, frame: FrameType, position: Position) -> None:
        return None

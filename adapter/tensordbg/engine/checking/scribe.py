"""Writes down one eager op for a trail: its node, its values, and what its line's names held."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import TYPE_CHECKING, Any

from tensordbg.engine import naming
from tensordbg.engine.checking import glances
from tensordbg.engine.checking.glances import Forward
from tensordbg.engine.checking.ledger import Ledger
from tensordbg.engine.engine import Engine
from tensordbg.engine.moments import Moments
from tensordbg.engine.origins import Capture
from tensordbg.engine.positions import Position
from tensordbg.engine.retention import size_of
from tensordbg.engine.sources import statement_of
from tensordbg.engine.values import Values
from tensordbg.graph.node import Node, Origin, Pass
from tensordbg.graph.run import Activation, Execution, Source, Tensor
from tensordbg.graph.site import Place

if TYPE_CHECKING:
    from tensordbg.engine.checking.trail import Slot

# A culprit is among a trail's first nodes, and only for those are the script's names kept.
_MOST_WITH_NAMES = 4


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
        self._with_names = engine.origins.with_moments(Moments)
        self._without_names = engine.origins.with_moments(_NoMoments)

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
        capture = (
            self._capture(operands, inputs) if length < _MOST_WITH_NAMES else self._without_names.capture()
        )
        stack, forward = (*op.within, *capture.stack), self.recall(op.forward) if op.forward else None
        origin = Origin((self._engine.new_graph_number(), ""), op.op, stack, op.pass_)
        origin.forward = forward.node.origin if forward else None
        scope = op.scope or "/".join(reversed(capture.labels)) or naming.function_scope(stack)
        name = op.name or naming.node_name(op.op, scope, op.pass_, origin.forward)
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

    def _capture(self, operands: Sequence[Tensor], inputs: Sequence["Slot"]) -> Capture:
        capture, frameworks = self._with_names.capture(), self._engine.frameworks
        records = {
            frameworks.identity(slot.key): tensor for slot, tensor in zip(inputs, operands, strict=True)
        }
        for tensor in operands:
            for given in tensor.source.tensors if tensor.source else ():
                records.setdefault(frameworks.identity(given.value), given)
        unnamed = {each for each in records.values() if not each.producer and not each.name}
        for moment, (frame, _) in capture.frames.items():
            statement = statement_of(moment.statement)
            for name, value in _tensors_in(frame, self._values):
                known = records.get(frameworks.identity(value))
                if known in unnamed and known and not known.name:
                    known.name = name
                if name in moment.before and statement and name in statement.reads:
                    moment.before[name] = known or Tensor(
                        name, self._ledger.spec_of(value), self._ledger.hold(value)
                    )
            if moment.invocation and moment.invocation.local_names:
                # By the time of a stop, another call may have this frame's address.
                moment.invocation.running = None
        for number, tensor in enumerate(records.values()):
            tensor.name = tensor.name or f"input {number}"
        capture.frames.clear()
        self._with_names.moments.forget()
        return capture

    def recall(self, forward: Forward) -> Execution:
        for tensor in forward.outputs:
            if tensor.producer:
                return tensor.producer
        stack = forward.within + glances.places(self._engine.positions, forward.glance)
        name = naming.node_name(forward.op, forward.scope or naming.function_scope(stack), "forward", None)
        node = Node(Origin((self._engine.new_graph_number(), name), forward.op, stack))
        execution = Execution(node, Activation(node), 0, tuple(forward.inputs), tuple(forward.outputs))
        for slot, tensor in enumerate(forward.outputs):
            tensor.name = f"{name}:{slot}"
        return execution


@dataclass(frozen=True, slots=True, eq=False)
class _Weight:
    size: int
    length: int


def _tensors_in(frame: FrameType, values: Values) -> list[tuple[str, object]]:
    return [(name, value) for name, value in list(frame.f_locals.items()) if values.has_elements(value)]


class _NoMoments(Moments):
    def current(self, frame: FrameType, callee: FrameType | None, position: Position) -> None:
        return None

    def item(self, frame: FrameType, position: Position) -> None:
        return None

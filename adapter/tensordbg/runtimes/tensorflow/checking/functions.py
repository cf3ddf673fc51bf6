"""Looks at the results and the variables of each `tf.function` call, and replays one that has bad ones."""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from tensorflow.python.framework import dtypes, errors

from tensordbg.checks.harm import GRADIENT, Harm
from tensordbg.engine.checking.trail import Call, Slot
from tensordbg.engine.engine import Engine
from tensordbg.engine.replicas import as_replica
from tensordbg.engine.retention import can_copy, size_of
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Program
from tensordbg.graph.run import Tensor, Unreproduced
from tensordbg.runtimes.tensorflow import kernels, ops
from tensordbg.runtimes.tensorflow.bodies import Body
from tensordbg.runtimes.tensorflow.checking import probes, replay
from tensordbg.runtimes.tensorflow.checking.effects import Log

# The handles of loss scalers' scales.
scales: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_NOT_KEPT = "the values that its variables had before were not kept"
_VARIANT, _INT64 = dtypes.variant.as_datatype_enum, dtypes.int64.as_datatype_enum


class _Latest:
    """The variables that the last call wrote, and their values, until anything else may have written one."""

    reading: tuple[object, list[Any] | None] = (None, None)

    def take(self) -> tuple[object, list[Any] | None]:
        reading, self.reading = self.reading, (None, None)
        return reading


latest, _ID = _Latest(), operator.attrgetter("_id")


class Inspector:
    """For one outermost function."""

    def __init__(self, engine: Engine, body: Body, title: str, program: Callable[[], Program]) -> None:
        self._engine = engine
        self._body = body
        self._title = title
        self._program = program
        self._trail = probes.trail_of(engine)
        uses = list(_variable_uses(body))
        # By the position of each variable's handle among the inputs.
        self._types = {position: dtype for position, dtype, _ in uses}
        self._written = sorted({position for position, _, is_written in uses if is_written})
        # One op reads all that are on one device: their positions, and its attributes.
        self._readings: list[tuple[list[int], tuple[Any, ...]]] = []
        self._keeps_old_values: bool | None = None
        # Under a tape, a function also returns what its gradient needs.
        self._has_results = not body.name.startswith("__forward_") and "__backward_" not in body.name
        self.is_watched_closely = False

    def before(self, inputs: Sequence[Any]) -> list[Any] | None:
        """While we hold a variable's value, TensorFlow writes its next one to other memory."""
        reader, values = latest.take()
        if self._keeps_old_values is False:
            return None
        if reader != self._identity(inputs):
            values = self._read_written(inputs)
        if values and self._keeps_old_values is None:
            size = sum(size_of(ops.spec_of(each)) for each in values)
            self._keeps_old_values = can_copy(size, all("CPU" in each.device for each in values))
        return values if self._keeps_old_values is not False else None

    def after(
        self,
        number: int,
        inputs: Sequence[Any],
        old: list[Any] | None,
        outputs: Sequence[Any],
        log: Callable[[], Log],
    ) -> None:
        if (new := self._read_written(inputs)) is None:
            self._engine.checks.cannot_watch(f"The variables that {self._title} writes cannot be checked.")
        if self._keeps_old_values:
            latest.reading = (self._identity(inputs), new)
        bad = probes.bad_among(self._engine, [*outputs, *(new or ())])
        is_stuck = bool(scales and old and new) and self._is_scaler_stuck(inputs, old or [], new or [])
        if not (bad or is_stuck):
            return
        harm = Harm("result", f"what {self._title} returns") if self._has_results else None
        slots = [Slot("", outputs[n], harm=harm, position=n) for n in bad if n < len(outputs)]
        slots += [
            Slot("", each, position=n) for n, each in enumerate(outputs) if each._datatype_enum() == _VARIANT
        ]
        for position, value in (
            (self._written[n - len(outputs)], (new or [])[n - len(outputs)]) for n in bad if n >= len(outputs)
        ):
            handle = inputs[position]
            harm = Harm("weight", f"the variable {probes.name_of(handle)}")
            slots.append(Slot("", value, handle, harm, ("variable", position)))
        given = self._given(inputs, old)
        has_old = old is not None or not self._written
        after = {s.position[1]: s.value for s in slots if isinstance(s.position, tuple)}
        replica = self._engine.thread.replica
        repeat = functools.partial(self._replay, number, replica, inputs, after, log(), has_old)
        call = Call(
            self._title, number, self, repeat, functools.partial(setattr, self, "is_watched_closely", True)
        )
        if bad:
            self._trail.after_call(call, given, slots)
        else:
            self._trail.blame_within(call, given, replay.GRADIENT, GRADIENT)

    def repeat(self, number: int, inputs: Sequence[Any], old: list[Any] | None, log: Log) -> Watch:
        """Raises `Unreproduced`."""
        if old is None and self._written:
            raise Unreproduced(_NOT_KEPT)
        records = [Tensor("", ops.spec_of(each.value), each.value) for each in self._given(inputs, old)]
        return replay.repeat(self._engine, self._body, self._program(), number, inputs, records, log)[0]

    def _given(self, inputs: Sequence[Any], old: list[Any] | None) -> list[Slot]:
        """With a variable's value in the place of its handle."""
        given, values = [Slot("", each) for each in inputs], dict(zip(self._written, old or (), strict=False))
        for position, dtype in self._types.items():
            handle = inputs[position]
            value = (
                values.get(position)
                if position in self._written
                else _read([handle], ("N", 1, "dtypes", [dtype]))
            )
            value = value[0] if isinstance(value, list) else value
            if value is not None:
                given[position] = Slot(probes.name_of(handle), value, handle)
        return given

    def _replay(
        self,
        number: int,
        replica: int | None,
        inputs: Sequence[Any],
        after: dict[int, Any],
        log: Log,
        has_old: bool,
        records: Sequence[Tensor],
    ) -> dict[Hashable, Tensor]:
        if not has_old:
            raise Unreproduced(_NOT_KEPT)
        with as_replica(engine := self._engine, replica):
            return replay.replay(engine, self._body, self._program(), number, inputs, records, after, log)

    def _identity(self, inputs: Sequence[Any]) -> list[int]:
        return list(map(_ID, map(inputs.__getitem__, self._written)))

    def _read_written(self, inputs: Sequence[Any]) -> list[Any] | None:
        if not self._readings:
            self._written.sort(key=lambda n: inputs[n].device)
            groups = [list(each) for _, each in itertools.groupby(self._written, lambda n: inputs[n].device)]
            self._readings = [(g, ("N", len(g), "dtypes", [self._types[n] for n in g])) for g in groups]
        values = []
        for positions, attributes in self._readings:
            if (read := _read(list(map(inputs.__getitem__, positions)), attributes)) is None:
                return None
            values += read
        return values

    def _is_scaler_stuck(self, inputs: Sequence[Any], old: list[Any], new: list[Any]) -> bool:
        """It has skipped a step at a scale of 1."""
        own = (n for n, position in enumerate(self._written) if id(inputs[position]) in scales)
        return any(new[n]._numpy() < old[n]._numpy() == 1 for n in own)


def _read(handles: list[Any], attributes: tuple[Any, ...]) -> list[Any] | None:
    try:
        return kernels.execute("_ReadVariablesOp", handles, len(handles), attributes, handles[0].device)
    except errors.OpError:
        return None


def _variable_uses(body: Body) -> Iterator[tuple[int, int, bool]]:
    """The position of the argument that is the handle, the variable's type, and whether this writes it."""
    positions = {(name, 0): position for position, name in enumerate(body.arguments)}
    for step in body.steps:
        given = [positions.get(ref) for ref in step.inputs]
        if step.op in ("Identity", "IdentityN", *ops.WHILES):
            positions |= {(step.name, slot): each for slot, each in enumerate(given) if each is not None}
        for callee in step.callees:
            bound = given[len(given) - len(callee.arguments) :]
            uses = ((bound[position], *rest) for position, *rest in _variable_uses(callee))
            yield from (each for each in uses if each[0] is not None)  # type: ignore[misc]
        signature = ops.definition(step.op) if not step.callees and step.name in body.needed else None
        for argument, position in zip(signature.input_arg if signature else (), given, strict=False):
            if position is None or argument.type != dtypes.resource:
                continue
            if step.op.startswith(("Rng", "Stateful")):
                yield position, _INT64, True
            elif ops.writes_variable(step.op) or step.op.startswith(("ReadVariableOp", "ResourceGather")):
                yield position, step.variable_type, ops.writes_variable(step.op)

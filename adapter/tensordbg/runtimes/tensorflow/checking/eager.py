"""Looks at the outputs of each eager op, and at the places in eager code where NaN or Inf does harm."""

import collections
import itertools
import re
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tensorflow.python.eager import backprop, record
from tensorflow.python.framework import dtypes
from tensorflow.python.framework import ops as tf_ops
from tensorflow.python.ops import script_ops
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from tensordbg.checks.harm import HOST, Harm
from tensordbg.engine.checking.glances import Forward, Glance, glance
from tensordbg.engine.checking.scribe import Op
from tensordbg.engine.checking.trail import Slot
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import running_frames
from tensordbg.graph.run import Execution, Tensor
from tensordbg.runtimes import to_host
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import interpreter, kernels, ops
from tensordbg.runtimes.tensorflow.checking import functions, probes, replay

_TO_HOST = ("numpy", "__float__", "__array__", "__str__", "__repr__", "__format__")
_SHOWING = re.compile(r"StringFormat|SaveV2|Write\w*Summary")
_DIFFERENTIATE = backprop._gradient_function.__code__
# Their slope is infinite somewhere, and the tape does not keep their inputs.
_DELICATE = frozenset({"Sqrt", "Rsqrt", "Reciprocal", "Exp", "Inv"})
_MOST_NOTES, _MOST_KEPT = 50_000, 1 << 14
Seen = tuple[str, Sequence[Any], Any, Sequence[Any]]


class _Thread(threading.local):
    # The identity of the latest batch that was taken as an optional, and its iterator.
    optional: tuple[int, Callable[[], Any]] | None = None

    def __init__(self) -> None:
        # Only an op callback is told the tensors that the fast path made of an op's arguments.
        self.seen: list[Seen] = []
        # By the identity of a forward op's attributes, which the tape hands to its gradient function.
        self.notes: dict[int, tuple[Any, Glance, Sequence[Any], Execution | None]] = {}
        self.older: collections.deque[dict[int, Any]] = collections.deque(maxlen=1)

    def __call__(self, op: str, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
        self.seen.append((op, inputs, attributes, outputs))


class Inspector:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._trail = probes.trail_of(engine)
        self._own = _Thread()
        # The console may have written a variable at a stop.
        engine.on_thread.append(functions.latest.take)
        _follow_host(engine)

    def around_fast_path(self, path: Callable[..., Any]) -> Callable[..., Any]:
        own, thread, guarded = self._own, self._engine.thread, self._engine.checks.guard.call

        def checked_fast_path(ctx: Any, *args: Any) -> Any:
            if thread.is_looking:
                return path(ctx, *args)
            state, outer, own.seen = ctx._thread_local_data, own.seen, []
            others = state.op_callbacks
            state.op_callbacks = [*others, own]
            try:
                result = path(ctx, *args)
            finally:
                state.op_callbacks, seen, own.seen = others, own.seen, outer
            if seen:
                guarded(self._after_op, *seen[-1], args[2:])
            return result

        return checked_fast_path

    def around_slow_path(self, path: Callable[..., Any]) -> Callable[..., Any]:
        def checked_slow_path(
            handle: Any, device: str, op: Any, inputs: Any, attributes: Any, count: int
        ) -> Any:
            outputs, name = (
                path(handle, device, op, inputs, attributes, count),
                op.decode() if type(op) is bytes else op,
            )
            if not self._engine.thread.is_looking and ops.definition(name):
                self._engine.checks.guard.call(self._after_op, name, inputs, attributes, outputs, ())
            return outputs

        return checked_slow_path

    def forget_old_forwards(self) -> None:
        own = self._own
        own.older.append(own.notes)
        own.notes = {}

    def _after_op(
        self, op: str, inputs: Sequence[Any], attributes: Any, outputs: Any, given: Sequence[Any]
    ) -> None:
        engine, execution = self._engine, None
        if functions.latest.reading[0] and ops.may_write_variables(op):
            functions.latest.take()
        if outputs and probes.bad_among(engine, outputs):
            execution = self._record(op, inputs, attributes, list(outputs), given)
        elif not outputs and ops.writes_variable(op):
            self._after_write(op, inputs, attributes, given)
        elif op == "IteratorGetNextAsOptional":
            self._own.optional = (id(outputs[0]), weakref.ref(inputs[0]))
        elif self._trail.ledger.entries and _SHOWING.match(op):
            for value in inputs:
                self._trail.reaches(value, HOST)
        if attributes and engine.thread.pass_ == "forward" and record.could_possibly_record():
            is_kept = op in _DELICATE and inputs[0]._num_elements() <= _MOST_KEPT
            notes = self._own.notes
            notes[id(attributes)] = (
                attributes,
                glance(engine.positions),
                inputs if is_kept else (),
                execution,
            )
            if len(notes) > _MOST_NOTES:
                self.forget_old_forwards()

    def _record(
        self, op: str, inputs: Sequence[Any], attributes: Any, outputs: list[Any], given: Sequence[Any]
    ) -> Execution | None:
        if op == "ReadVariableOp":
            variable = Slot(probes.name_of(inputs[0]), self._trail.ledger.copy(outputs[0]), inputs[0])
            self._trail.ledger.put(outputs[0], self._trail.operand(variable))
            return None
        slots, is_source = _slots(op, inputs, given), ops.is_data_source(op)
        if op == "OptionalGetValue" and (taken := self._own.optional) and taken[0] == id(inputs[0]):
            is_source, slots = (
                True,
                [Slot("iterator", inputs[0] if (handle := taken[1]()) is None else handle)],
            )
        if op.startswith("ResourceGather"):
            whole = interpreter.read_variable(inputs[0], outputs[0]._datatype_enum())
            slots[0] = Slot(probes.name_of(inputs[0]), whole, inputs[0])
        compute = kernels.computation(op, attributes, inputs, len(outputs))
        described = Op(
            op, self._engine.thread.pass_, forward=self._forward(), compute=compute, is_source=is_source
        )
        execution = self._trail.record(described, slots, [Slot("", each) for each in outputs])
        for listener in replay.on_iteration if execution and is_source else ():
            listener(execution)
        return execution

    def _after_write(self, op: str, inputs: Sequence[Any], attributes: Any, given: Sequence[Any]) -> None:
        named = dict(zip(attributes[::2], attributes[1::2], strict=True))
        dtype = dtypes.as_dtype(named.get("dtype", named.get("T"))).as_datatype_enum
        handles = interpreter.written_handles(op, inputs) if dtype in probes.INEXACT else []
        values = [interpreter.read_variable(handle, dtype) for handle in handles]
        outputs = [Slot("", values[n], handles[n]) for n in probes.bad_among(self._engine, values)]
        if not outputs:
            return
        slots = [each for each in _slots(op, inputs, given) if each.value.dtype != dtypes.resource]
        known = (self._trail.ledger.find(handle) for handle in handles if op != "AssignVariableOp")
        slots += [Slot("", each) for each in known if each]
        if execution := self._trail.record(Op(op, self._engine.thread.pass_), slots, outputs):
            for slot, tensor in zip(outputs, execution.outputs, strict=True):
                if self._trail.blame(tensor, Harm("state", f"the variable {probes.name_of(slot.holder)}")):
                    break

    def _forward(self) -> Forward | None:
        frame = next(
            (each for each in running_frames(sys._getframe()) if each.f_code is _DIFFERENTIATE), None
        )
        if frame is None:
            return None
        names, own = frame.f_locals, self._own
        key = id(names["attr_tuple"])
        note = next((table[key] for table in (own.notes, *own.older) if key in table), None)
        if note is None:
            return None
        if execution := note[3]:
            return Forward("", (), outputs=execution.outputs)
        inputs, outputs = (
            [
                Tensor(f"input {n}", ops.spec_of(v), v)
                for n, v in enumerate(each or ())
                if isinstance(v, tf_ops.EagerTensor)
            ]
            for each in (note[2] or names["inputs"], names["outputs"])
        )
        return Forward(names["op_name"], note[1], "", inputs, outputs)


def _slots(op: str, inputs: Sequence[Any], given: Sequence[Any]) -> list[Slot]:
    """The fast path reads the variables among its arguments, and tells no callback of that."""
    return [
        Slot(probes.name_of(argument.handle), value, argument.handle)
        if isinstance(argument, ResourceVariable)
        else Slot("", value)
        for value, argument in itertools.zip_longest(inputs, ops.flat_inputs(op, given))
    ]


def _follow_host(engine: Engine) -> None:
    trail, call_python = probes.trail_of(engine), script_ops.EagerFunc.__call__
    to_host.follow(engine, trail, tf_ops._EagerTensorBase, *_TO_HOST)

    @replaces(script_ops.EagerFunc, "__call__")
    def call_and_note(*args: Any, **kwargs: Any) -> Any:
        outputs = call_python(*args, **kwargs)
        if trail.ledger.entries:
            replay.returned.extend(
                filter(None, map(trail.ledger.find, outputs if isinstance(outputs, list) else [outputs]))
            )
        return outputs

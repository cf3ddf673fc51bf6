"""Looks at the outputs of each op, each derivative and each optimizer's step."""

import re
from collections.abc import Sequence
from typing import Any

import mindspore

from tensordbg.checks.harm import GRADIENT, HOST, WEIGHTS, Harm
from tensordbg.engine.checking.glances import Forward
from tensordbg.engine.checking.scribe import Op
from tensordbg.engine.checking.trail import Slot, Trail
from tensordbg.engine.engine import Engine
from tensordbg.graph.run import Tensor
from tensordbg.runtimes import to_host
from tensordbg.runtimes.mindspore import ops, tensors
from tensordbg.runtimes.mindspore.checking.ledger import AddressLedger
from tensordbg.runtimes.mindspore.links import Note
from tensordbg.runtimes.mindspore.state import scope, state
from tensordbg.runtimes.patching import replaces
from tensordbg.tensors.statistics import may_be_nonfinite

# Their slope is infinite somewhere, so their small inputs are worth keeping for the explanation.
_DELICATE = re.compile(
    r"R?[sS]qrt|Pow|Log\w{0,2}$|(Real)?Div|Reciprocal|Exp$|A(sin|cos|Cos|tan2)|Std|\w*Norm$"
)
_MOST_KEPT = 1 << 14


def slot(value: Any) -> Slot:
    return Slot(tensors.weight_name(value), value)


def is_suspect(array: Any) -> bool:
    return array.dtype.kind in "fcV" and may_be_nonfinite(array)


def bad_among(values: Sequence[Any]) -> list[Any]:
    return [each for each in values if is_suspect(tensors.elements(each)) and tensors.is_bad(each)]


class Inspector:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.ledger = AddressLedger()
        self.trail = Trail(engine, self.ledger)

    def after_op(
        self,
        name: str,
        function: Any,
        args: Any,
        outputs: Sequence[Any],
        arrays: Sequence[Any],
        note: Note | None,
        is_in_rule: bool,
    ) -> None:
        if note and (self._is_worth_keeping(name, args, arrays)):
            note.inputs, note.outputs = tensors.tensors_in(args), outputs
        written = ops.written(name, args)
        if not written and not any(map(is_suspect, arrays)):
            return
        given, outputs = tensors.tensors_in(args), ops.results(name, outputs, written)
        # Between two rules, gradients are added up. Within one, its own record will follow.
        if not bad_among(outputs) or (is_in_rule and not any(map(self.ledger.exact, given))):
            return
        inputs = [self._as_it_was(each) if any(each is w for w in written) else slot(each) for each in given]
        op = Op(
            ops.shown_name(name),
            "backward" if state.is_in_backward else "forward",
            scope(state.cells),
            attributes=ops.attributes(args),
            compute=ops.computation(name, function, args),
        )
        execution = self.trail.record(op, inputs, [Slot("", each) for each in outputs])
        if note:
            note.inputs, note.outputs = (
                (execution.inputs, execution.outputs) if execution else (given, outputs)
            )
        for each in written:
            if each.param_info and each.param_info.requires_grad:
                self.trail.reaches(each, WEIGHTS)

    def after_derivative(self, name: str, note: Note | None, given: Any, found: Any) -> None:
        bad = bad_among([each for each in found if each is not None])
        # What a `bprop` of the script's has made has a record already, and so has what is handed on.
        if not (bad := [each for each in bad if not self.ledger.exact(each)]):
            return
        inputs = [Slot("gradient", each) for each in given if each is not None]
        if note and note.replay:
            note.replay.record_derivative(inputs, bad)
            return
        forward = self._forward(note) if note else None
        # A rule also computes with the forward op's values.
        used = [*forward.inputs, *(each for each in forward.outputs if each.verdict)] if forward else []
        inputs += [Slot("", each) for each in used if each.value is not None and tensors.is_bad(each.value)]
        op = Op(f"{ops.shown_name(name)}Backward", "backward", name, forward=forward)
        self.trail.record(op, inputs, [Slot("", each) for each in bad])

    def after_results(self, title: str, results: Any) -> None:
        for each in tensors.tensors_in(results) if self.ledger.entries else ():
            self.trail.reaches(each, returned_by(title))

    def before_step(self, gradients: Sequence[Any]) -> None:
        for each in gradients if self.ledger.entries else ():
            self.trail.reaches(each, GRADIENT)

    def after_step(self, optimizer: Any, weights: Sequence[Any], gradients: Sequence[Any]) -> None:
        """An optimizer is one node for each weight."""
        with tensors.unseen():
            bad = set(map(id, bad_among(weights)))
        for number, weight in enumerate(weights) if bad else ():
            if id(weight) in bad:
                inputs = [Slot(f"{weight.name}.grad", each) for each in gradients[number : number + 1]]
                inputs.append(self._as_it_was(weight))
                self.trail.record(Op(type(optimizer).__name__, "update"), inputs, [Slot("", weight)])
                self.trail.reaches(weight, WEIGHTS)

    def _as_it_was(self, written: Any) -> Slot:
        _, known = self.ledger.entries.get(tensors.identity(written), (None, None))
        return Slot("", known or Tensor(tensors.weight_name(written) or "self", tensors.spec_of(written)))

    def _is_worth_keeping(self, name: str, args: Any, arrays: Sequence[Any]) -> bool:
        if arrays and arrays[0].size <= _MOST_KEPT and _DELICATE.match(name):
            return True
        entries = self.ledger.entries
        return bool(entries) and any(tensors.identity(each) in entries for each in tensors.tensors_in(args))

    def _forward(self, note: Note) -> Forward:
        def record(name: str, kept: Any) -> Tensor:
            return self.trail.operand(Slot(name, kept))

        inputs = [record(f"input {n}", each) for n, each in enumerate(note.inputs)]
        return Forward(
            ops.shown_name(note.op),
            note.glance,
            scope(note.cells),
            inputs,
            [record("", each) for each in note.outputs],
        )


def returned_by(title: str) -> Harm:
    return Harm("result", f"what {title} returns")


def follow_host(engine: Engine, inspector: Inspector) -> None:
    set_data = mindspore.Parameter.set_data

    @replaces(mindspore.Parameter, "set_data")
    def check_and_set(self: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if inspector.ledger.entries and engine.checks.is_on and isinstance(data, mindspore.Tensor):
            engine.checks.guard.call(inspector.trail.reaches, data, WEIGHTS if self.requires_grad else HOST)
        return set_data(self, data, *args, **kwargs)

    methods = ("asnumpy", "item", "tolist", "__float__", "__repr__")
    to_host.follow(engine, inspector.trail, mindspore.Tensor, *methods, is_unseen=lambda: state.is_unseen)

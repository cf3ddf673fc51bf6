"""The `nonfinite` check: records of only those nodes whose outputs hold NaN or Inf.

A runtime looks at the outputs of each eager op and of each compiled call, and comes here if one is bad.
Records refer to the records of their inputs, so a trail lasts just as long as a tensor at its end does.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tensordbg.checks import harm as harms
from tensordbg.checks.blame import Blame, Cause, Verdict
from tensordbg.checks.explanation import explain
from tensordbg.checks.harm import Harm
from tensordbg.checks.spots import Spot
from tensordbg.engine.checking.glances import Forward, Glance, glance
from tensordbg.engine.checking.ledger import Ledger
from tensordbg.engine.checking.scribe import Op, Scribe
from tensordbg.engine.engine import Engine
from tensordbg.engine.lineage import Viewpoint
from tensordbg.engine.retention import size_of
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution, Source, Tensor, Unreproduced
from tensordbg.tensors.lazy import np

# A longer trail is judged at once, and only its verdict is kept.
_MOST_BYTES, _MOST_NODES = 512 << 20, 2000
_SPOILED, _PURPOSE = Verdict(Cause.SPOILED), Verdict(Cause.PURPOSE)


class Slot(NamedTuple):
    """An input or an output."""

    name: str
    value: Any
    # What the ledger files it under, if not the value itself.
    holder: Any = None
    harm: Harm | None = None
    # Of an output: where a replay gives it.
    position: Hashable = None

    @property
    def key(self) -> Any:
        return self.value if self.holder is None else self.holder


@dataclass(frozen=True, slots=True)
class Call:
    """Of compiled code."""

    title: str
    number: int
    # Equal for the calls of one function.
    function: Hashable
    # From the records of its inputs to the tensors inside it. Raises `Unreproduced`.
    replay: Callable[[Sequence[Tensor]], Mapping[Hashable, Tensor]]
    # Has the function's later calls go node by node.
    watch_closely: Callable[[], None] | None = None


class Trail:
    def __init__(self, engine: Engine, ledger: Ledger) -> None:
        self._engine = engine
        self._values = Values(engine.frameworks, None)
        self._scribe = Scribe(engine, ledger)
        self.ledger = ledger
        # Whether a loss scaler is still looking for its scale.
        self.is_scaling: Callable[[], bool] = bool
        # For each function, how many of its calls have given only Infs that are on purpose.
        self._masked_calls: dict[Hashable, int] = {}

    def record(
        self, op: Op, inputs: Sequence[Slot], outputs: Sequence[Slot], call: Call | None = None
    ) -> Execution | None:
        """Call after an eager op with a bad output. An input that it overwrote is given as its record."""
        with self._engine.frameworks.inspecting():
            if any(map(self._is_spoiled, inputs)):
                self._mark(outputs, _SPOILED)
                self._engine.recorder.health = self._engine.recorder.health or "spoiled"
                return None
            execution = self._scribe.write(op, inputs, outputs)
            if call:
                execution.unfold = functools.partial(
                    _unfold, call, execution, [each.position for each in outputs]
                )
            for slot, tensor in zip(outputs, (*execution.outputs, *execution.factors), strict=True):
                if self._values.is_bad(tensor) or not _is_float(tensor):
                    self.ledger.put(slot.key, self._shortened(tensor))
            return execution

    def operand(self, slot: Slot) -> Tensor:
        return self._scribe.operand(slot)

    def mark_on_purpose(self, slots: Sequence[Slot]) -> None:
        self._mark(slots, _PURPOSE)

    def mark_spoiled(self, slots: Sequence[Slot]) -> None:
        self._mark(slots, _SPOILED)

    def is_on_purpose(self, known: Tensor) -> bool:
        return all(each.verdict is _PURPOSE for each in (known.source.tensors if known.source else [known]))

    def recall(self, forward: Forward) -> Execution:
        return self._scribe.recall(forward)

    def after_call(self, call: Call, inputs: Sequence[Slot], outputs: Sequence[Slot]) -> None:
        """Call after compiled code, with those of its outputs that are bad or cannot be looked into."""
        with self._engine.frameworks.inspecting():
            kinds = [self._kinds(slot) for slot in outputs]
        key = (call.function, *((slot.position, kind) for slot, kind in zip(outputs, kinds, strict=True)))
        count = self._masked_calls.get(key, 0)
        # A function that returns masked values does so each time, and is replayed ever more rarely.
        if count & (count - 1):
            self._masked_calls[key] += 1
            return self._mark(outputs, _PURPOSE)
        execution = self.record(Op(call.title, name=call.title, number=call.number), inputs, outputs, call)
        if execution is None:
            return None
        harmed = sorted(
            ((s, t) for s, t in zip(outputs, execution.outputs, strict=True) if s.harm), key=_order
        )
        verdicts = []
        for slot, tensor in harmed:
            assert slot.harm
            verdicts.append(verdict := self._weigh(tensor, slot.harm, call))
            if verdict and verdict.cause is Cause.SPOILED:
                return self._mark(outputs, _SPOILED)
        if verdicts and all(each is None or each.cause is Cause.PURPOSE for each in verdicts):
            self._masked_calls[key] = count + 1
            self._mark([slot for slot, _ in harmed], _PURPOSE)
        return None

    def reaches(self, value: Any, harm: Harm) -> None:
        """Call where a tensor would do harm, unless the ledger is empty."""
        tensor = self.ledger.find(value)
        if tensor and not self._engine.thread.is_looking:
            with self._engine.frameworks.inspecting():
                slot = Slot("", value)
                tensor = None if self._is_spoiled(slot) else self.operand(slot)
            if tensor:
                self.blame(tensor, harm)

    def blame(self, tensor: Tensor, harm: Harm) -> bool:
        """Whether it has done harm."""
        return self._weigh(tensor, harm, None) is _SPOILED

    def blame_within(self, call: Call, inputs: Sequence[Slot], position: Hashable, harm: Harm) -> None:
        """For harm that shows in none of a call's outputs."""
        try:
            with self._engine.frameworks.inspecting():
                tensor = call.replay(list(map(self.operand, inputs))).get(position)
        except Unreproduced as reason:
            return self._engine.checks.cannot_watch(
                f"NaN or Inf reaches {harm.text} in {call.title}, but {reason}."
            )
        if tensor:
            self._weigh(tensor, harm, call)
        return None

    def glance(self) -> Glance:
        return glance(self._engine.positions)

    def _weigh(self, tensor: Tensor, harm: Harm, call: Call | None) -> Verdict | None:
        """The verdict reads as spoiled once it has been reported."""
        engine = self._engine
        with engine.frameworks.inspecting():
            blame = self._new_blame()
            verdict, done = engine.host.untraced(harms.weigh, blame, tensor, harm, self.is_scaling())
            if not (verdict and done and verdict.executions):
                return verdict
            if verdict.cause is Cause.RECEIVED:
                return self._leave_to_sender(verdict, done)
            finding = explain(blame, verdict, done)
            may_be_mask = done.kind != "loss" and not blame.spots.is_nan(verdict.path[-1])
        if verdict.cause is Cause.UNKNOWN and call:
            if call.watch_closely:
                call.watch_closely()
                finding = replace(
                    finding, notes=[*finding.notes, "From now on its nodes are watched one by one."]
                )
            if may_be_mask:
                engine.checks.cannot_watch(f"This may be a mask: {finding.message}")
                return _PURPOSE
        self._spoil(verdict)
        engine.checks.report(finding)
        return _SPOILED

    def _leave_to_sender(self, verdict: Verdict, harm: Harm) -> Verdict:
        self._spoil(verdict)
        op = verdict.executions[0].node.op
        self._engine.say_once(f"A NaN or Inf from another rank has come by {op}, and reaches {harm.text}.")
        return _SPOILED

    def _new_blame(self) -> Blame:
        def forward_of(execution: Execution) -> Execution | None:
            run = execution.run
            return Viewpoint(run, execution, execution.index).forward() if run else execution.forward

        return Blame(self._values.elements, forward_of)

    def _kinds(self, slot: Slot) -> tuple[bool, ...]:
        elements = self._values.elements(slot.value)
        if elements is None:
            return ()
        real = elements.real.astype(np.float32) if elements.itemsize < 4 else elements.real
        return bool(np.isnan(elements).any()), bool(np.isposinf(real).any()), bool(np.isneginf(real).any())

    def _is_spoiled(self, slot: Slot) -> bool:
        known = slot.value if isinstance(slot.value, Tensor) else self.ledger.find(slot.key)
        parts = (known, *(known.source.tensors if known.source else ())) if known else ()
        if not any(each.verdict is _SPOILED for each in parts):
            return False
        # A variable may have been given new values since.
        now = (
            slot.value
            if isinstance(slot.value, Tensor)
            else Tensor("", self.ledger.spec_of(slot.value), slot.value)
        )
        return not (_is_float(now) and now.is_kept) or self._values.is_bad(now)

    def _mark(self, slots: Sequence[Slot], verdict: Verdict) -> None:
        for slot in slots:
            self.ledger.put(slot.key, Tensor(slot.name, self.ledger.spec_of(slot.value), verdict=verdict))

    def _spoil(self, verdict: Verdict) -> None:
        """What follows from a culprit is no news."""
        spoiled = {spot.tensor for spot in (verdict.first, *verdict.path) if spot}
        clean: set[Tensor] = set()

        def change(tensor: Tensor) -> Tensor:
            waiting, seen = [tensor], {tensor}
            while waiting:
                if (each := waiting.pop()) in spoiled:
                    spoiled.add(tensor)
                    return Tensor(tensor.name, tensor.spec, verdict=_SPOILED)
                earlier = {
                    *(each.source.tensors if each.source else ()),
                    *(each.producer.inputs if each.producer else ()),
                }
                waiting += earlier - seen - clean
                seen |= earlier
            clean.update(seen)
            return tensor

        self.ledger.change_all(change)

    def _shortened(self, tensor: Tensor) -> Tensor:
        size, length = self._scribe.weight(tensor)
        is_short = size <= max(_MOST_BYTES, 8 * size_of(tensor.spec)) and length <= _MOST_NODES
        return (
            tensor
            if is_short or not _is_float(tensor)
            else Tensor(tensor.name, tensor.spec, verdict=self._settle(tensor))
        )

    def _settle(self, tensor: Tensor) -> Verdict:
        blame = self._new_blame()
        verdict = blame.judge(tensor)
        if verdict is None or verdict.cause in (Cause.PURPOSE, Cause.SPOILED):
            return _SPOILED if verdict is _SPOILED else _PURPOSE
        bad = blame.spots.bad(tensor)
        others = (blame.trace(Spot(tensor, int(bad[n]))) for n in np.linspace(0, bad.size - 1, 4).astype(int))
        rivals = {
            first.node.name
            for each in others
            for first in each.executions[:1]
            if each.cause is not Cause.PURPOSE and first not in verdict.executions[:1]
        }
        doubt = f" It joins those of {', '.join(sorted(rivals))}, which may be to blame instead." * bool(
            rivals
        )
        remark = verdict.remark or f"The path from there is too long to have been kept.{doubt}"
        return replace(verdict, path=verdict.path[:1], remark=remark)


def _unfold(call: Call, execution: Execution, positions: Sequence[Hashable]) -> None:
    inner = call.replay(execution.inputs)
    for position, tensor in zip(positions, execution.outputs, strict=True):
        if position in inner:
            tensor.source = Source.copy(inner[position])


def _is_float(tensor: Tensor) -> bool:
    return tensor.spec.dtype not in ("variant", "resource")


def _order(harmed: tuple[Slot, Tensor]) -> tuple[bool, bool]:
    """The loss first."""
    slot, tensor = harmed
    return tensor.spec.shape != (), slot.holder is not None

"""Looks at the fetches and the variables of each `Session.run`, and replays one that has bad ones."""

import functools
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from tensorflow.python.framework import errors

from tensordbg.checks.harm import Harm
from tensordbg.engine.checking import replays
from tensordbg.engine.checking.trail import Call, Slot
from tensordbg.engine.engine import Engine
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Execution, Run, Tensor, Unreproduced
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.bodies import Step, closure, sources
from tensordbg.runtimes.tensorflow.checking import effects, probes, variables
from tensordbg.runtimes.tensorflow.checking.session_replay import ReplayCopy, link_calls
from tensordbg.runtimes.tensorflow.session_copy import fetch_unseen
from tensordbg.runtimes.tensorflow.session_plan import SessionPlan
from tensordbg.tensors.statistics import has_nonfinite, may_be_nonfinite


class _Variable:
    """In one session. Only a run can change it, so its value after one is its value before the next."""

    value: Any = None


_variables: "weakref.WeakKeyDictionary[Any, dict[str, _Variable]]" = weakref.WeakKeyDictionary()


class Inspector:
    """For one set of feeds and fetches."""

    def __init__(self, engine: Engine, plan: SessionPlan) -> None:
        self._engine = engine
        self._plan = plan
        self._trail = probes.trail_of(engine)
        find = plan.graph.get_operation_by_name
        written = [step for step in plan.steps if step.node.key in plan.written and step.op in ops.VARIABLES]
        self._only_read = [
            s.name for s in plan.steps if s.op in ops.VARIABLES and s.node.key not in plan.written
        ]
        readers = {step: _reader_of(find(step.name)) for step in written}
        self._written = [step for step in written if readers[step] is not None]
        self._readers = [readers[step]._as_tf_output() for step in self._written]
        if len(self._written) < len(written):
            engine.checks.cannot_watch("A variable that no node reads cannot be checked.")
        drawn = [step for step in plan.steps if not step.is_fed and effects.kept_slots(step)]
        self._obstacle = _obstacle(plan, drawn)
        self._drawn = [] if self._obstacle else drawn
        self._kept = [
            (s.name, n) for s in self._drawn for n in effects.kept_slots(s) if (s.name, n) not in plan.fed
        ]
        self.extra_fetches = [find(name).outputs[slot]._as_tf_output() for name, slot in self._kept]
        self.is_watched_closely = False
        # TensorFlow logs each attempt to read a variable that has no value yet.
        writes = {step.op for step in plan.steps if ops.writes_variable(step.op)}
        self._only_initializes = writes <= set(variables.REPLACING)
        # By the names of the further nodes that each runs.
        self._copies: dict[tuple[str, ...], tuple[SessionPlan, ReplayCopy]] = {}

    def before(self, session: Any) -> list[Any]:
        known = _variables.setdefault(session, {})
        if missing := [step.name for step in self._written if step.name not in known]:
            known |= {name: _Variable() for name in missing}
            if not self._only_initializes:
                self._refresh(session)
        return [known[step.name].value for step in self._written]

    def after(
        self,
        session: Any,
        number: int,
        feeds: Mapping[Any, Any],
        old: list[Any],
        values: list[Any],
        watch: Watch | None,
    ) -> None:
        """The values end with the extra fetches, unless the run was watched."""
        count, new = len(self._plan.fetches), self._refresh(session)
        bad = [n for n, each in enumerate((*values[:count], *new)) if _is_bad(each)]
        if not bad:
            return
        held = [_variables[session][step.name] for step in self._written]
        outputs = [
            Slot("", values[n], None, Harm("result", "the fetch {}:{}".format(*self._plan.fetches[n])), n)
            if n < count
            else Slot(
                "",
                new[n - count],
                held[n - count],
                Harm("weight", f"the variable {self._written[n - count].name}"),
                self._written[n - count].node.key,
            )
            for n in bad
        ]
        outputs = [slot._replace(value=np.asarray(slot.value)) for slot in outputs]
        inputs = [
            Slot(s.name, v, h) for s, v, h in zip(self._written, old, held, strict=True) if v is not None
        ]
        # What an earlier run has spoiled is no news in one that only reads it.
        read = ((name, _variables[session].get(name)) for name in self._only_read)
        inputs += [Slot(name, each.value, each) for name, each in read if each and _is_bad(each.value)]
        repeat = functools.partial(self._replay, session, number, feeds, old, values[count:], outputs, watch)
        call = Call(
            "Session.run", number, self, repeat, functools.partial(setattr, self, "is_watched_closely", True)
        )
        self._trail.after_call(call, inputs, outputs)

    def _refresh(self, session: Any) -> list[Any]:
        if not self._written:
            return []
        try:
            values: list[Any] = list(map(np.asarray, fetch_unseen(session, self._readers)))
        except (errors.FailedPreconditionError, errors.NotFoundError):
            values = [None] * len(self._written)
        known = _variables[session]
        for step, value in zip(self._written, values, strict=True):
            known[step.name].value = value
        return values

    def read(self, session: Any, variable: str) -> Any:
        """None if no node reads it."""
        reader = _reader_of(self._plan.graph.get_operation_by_name(variable))
        return None if reader is None else np.array(fetch_unseen(session, [reader._as_tf_output()])[0])

    def written_values(self, session: Any) -> list[Any]:
        return [self.read(session, step.name) for step in self._written]

    def drawn_in(self, run: Run) -> list[Any]:
        """What the extra fetches would have given."""
        made = {
            execution.node.name: execution for execution in run.executions if not execution.activation.caller
        }
        return [made[name].outputs[slot].value if name in made else None for name, slot in self._kept]

    def repeat(
        self,
        session: Any,
        number: int,
        feeds: Mapping[Any, Any],
        old: list[Any],
        kept: list[Any],
        also: tuple[str, ...] = (),
    ) -> tuple[Watch, SessionPlan]:
        """It also runs the named nodes, if that has no effect. Raises `Unreproduced`."""
        if self._obstacle or session.sess_str:
            raise Unreproduced(self._obstacle or "its session runs on a server")
        with replays.replaying(self._engine, number, self._plan.program, self._plan.details(feeds)) as watch:
            plan, copy = self._copies.get(also) or self._copies.setdefault(also, self._new_copy(also))
            drawn = dict(zip(self.extra_fetches, map(np.asarray, kept), strict=True))
            copy.replay(session, watch, {**feeds, **drawn}, old)
        return watch, plan

    def _new_copy(self, also: Sequence[str]) -> tuple[SessionPlan, ReplayCopy]:
        plan = self._plan
        targets = [*plan.targets, *(step.name for step in self._drawn), *also]
        again = SessionPlan(self._engine, plan.graph, plan.fed | set(self._kept), plan.fetches, targets)
        added = (step for step in again.steps if step.name not in plan.scope.steps)
        if also and any(step.has_effects or step.op in ops.PLACEHOLDERS for step in added):
            return self._new_copy(())
        return again, ReplayCopy(self._engine, again, [step.name for step in self._written])

    def _replay(
        self,
        session: Any,
        number: int,
        feeds: Mapping[Any, Any],
        old: list[Any],
        kept: list[Any],
        outputs: list[Slot],
        watch: Watch | None,
        records: Sequence[Tensor],
    ) -> dict[Hashable, Tensor]:
        plan = self._plan
        if watch:
            replays.seal(watch.run)
        else:
            watch, plan = self.repeat(session, number, feeds, old, kept)
        run, keys = watch.run, {step.name: step.node.key for step in plan.steps}
        link_calls(self._engine, run)
        before: dict[Hashable, Tensor] = {
            keys[record.name]: record for record in records if record.name in keys
        }
        after: dict[Hashable, Tensor] = {
            s.position: Tensor(s.position[1], self._trail.ledger.spec_of(s.value), s.value)
            for s in outputs
            if isinstance(s.position, tuple)
        }
        found = variables.follow(run, before, after, functools.partial(_variable_read, plan))
        fetched = ((run.latest.get(keys[name]), slot) for name, slot in self._plan.fetches)
        return found | {n: made.outputs[slot] for n, (made, slot) in enumerate(fetched) if made}


def _is_bad(value: Any) -> bool:
    is_inexact = isinstance(value, np.ndarray | np.generic) and (
        value.dtype.kind in "fc" or "float" in value.dtype.name
    )
    return is_inexact and may_be_nonfinite(value) and has_nonfinite(np.asarray(value))


def _reader_of(variable: Any) -> Any:
    if variable.type != "VarHandleOp":
        return variable.outputs[0]
    reads = (
        each
        for each in variable.outputs[0].consumers()
        if each.type == "ReadVariableOp" and not each.control_inputs
    )
    first = min(reads, key=lambda each: each._id, default=None)
    return first and first.outputs[0]


def _obstacle(plan: SessionPlan, drawn: list[Step]) -> str:
    """Why no run of the plan can be replayed. A tensor in a loop or a branch cannot be fetched."""
    steps = {step.name: step for step in plan.steps}
    has_branches = any(step.op in ops.ROUTING for step in plan.steps)
    for step in drawn:
        before = closure([step], lambda each: (steps[name] for name in sources(each))) if has_branches else ()
        if any(each.op in ops.ROUTING for each in before) or any(
            ops.is_opaque(step.dtypes[n]) for n in effects.kept_slots(step)
        ):
            return f"what {step.name} gave cannot be fetched"
    inner = (
        each
        for step in plan.steps
        for callee in step.callees
        for body in callee.walk()
        for each in body.steps
    )
    return next(
        (
            f"running {s.name} again would repeat an effect"
            for s in inner
            if effects.is_unrepeatable(s) and s.op != "Assert"
        ),
        "",
    )


def _variable_read(plan: SessionPlan, execution: Execution) -> Hashable:
    step = plan.scope.steps.get(execution.node.name)
    return plan.scope.variable(step.inputs[0]) if step and step.node.key == execution.node.key else None

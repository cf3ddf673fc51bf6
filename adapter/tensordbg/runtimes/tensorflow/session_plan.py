"""The nodes that a `Session.run` executes, given its feeds and fetches."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import errors

from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure, failure_of
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Program
from tensordbg.graph.run import Activation, Tensor
from tensordbg.runtimes.tensorflow import ops, records, replay
from tensordbg.runtimes.tensorflow.bodies import (
    Reader,
    Ref,
    Step,
    closure,
    is_handle,
    link,
    shown_nodes,
    sources,
)
from tensordbg.runtimes.tensorflow.health.objectives import Objective, objectives_among
from tensordbg.runtimes.tensorflow.ordering import in_order
from tensordbg.runtimes.tensorflow.session_copy import SessionCopy
from tensordbg.runtimes.tensorflow.session_keeping import KeepingCopy, can_keep
from tensordbg.runtimes.tensorflow.tap_runs import Scope


def ref_of(output: Any) -> Ref:
    return c_api.TF_OperationName(output.oper), output.index


def details(feeds: Any, fetches: Iterable[Ref], targets: Iterable[str]) -> dict[str, object]:
    fed = {"{}:{}".format(*ref_of(output)): value for output, value in feeds.items()}
    return {"fetches": ", ".join([*(f"{name}:{slot}" for name, slot in fetches), *targets]), "feeds": fed}


class SessionPlan:
    def __init__(
        self, engine: Engine, graph: Any, fed: frozenset[Ref], fetches: Sequence[Ref], targets: Sequence[str]
    ) -> None:
        self._engine, self.graph, self.fed, self.fetches, self.targets = (
            engine,
            graph,
            fed,
            fetches,
            targets,
        )
        self._reader = Reader.of_graph(engine, graph)
        self.steps = in_order(self._needed_steps())
        self.scope = Scope(None, steps={step.name: step for step in self.steps})
        self._can_keep: tuple[object, bool] = (None, False)
        # The checks' own, once they have looked at a run.
        self.inspector: Any = None
        self._replays: dict[str, SessionCopy | None] = {}

    @functools.cached_property
    def program(self) -> Program:
        self._list_imported_nodes()
        called = {b: None for step in self.steps for callee in step.callees for b in callee.walk()}
        bodies = [("Session.run", shown_nodes(self.steps)), *((b.name, b.nodes()) for b in called)]
        program = self._engine.building.program("Session.run", bodies)
        link(self.steps, {step.name: step.node for step in self.steps})
        program.outermost = [step.node for step in self.steps]
        program.has_dead_nodes = any(
            step.op in ops.ROUTING for steps in (self.steps, *(b.steps for b in called)) for step in steps
        )
        return program

    @functools.cached_property
    def copy(self) -> SessionCopy:
        return SessionCopy(self._engine, self.graph, self.steps, self.fed, self.fetches)

    def keeping_copy(self, feeds: Mapping[Ref, Any], room: int) -> KeepingCopy | None:
        key = (room, *(value.shape for value in feeds.values()))
        if key != self._can_keep[0]:
            self._can_keep = (key, can_keep(self.steps, feeds, room))
        return self._keeping_copy if self._can_keep[1] else None

    @functools.cached_property
    def _keeping_copy(self) -> KeepingCopy:
        return KeepingCopy(self._engine, self.graph, self.steps, self.fed, self.fetches)

    def details(self, feeds: Any) -> dict[str, object]:
        return details(feeds, self.fetches, self.targets)

    def may_write(self, variable: object) -> bool:
        return variable in self.written

    def replay(self, session: Any, watch: Watch, feeds: Any, error: Any) -> Failure | None:
        """Runs again what led to a failed node, as far as that has no effect and gives the same."""
        parts = ops.failed_node(error)[1].split("/")
        names = ("/".join(parts[:end]) for end in range(len(parts), 0, -1))
        failed = next((self.scope.steps[name] for name in names if name in self.scope.steps), None)
        if failed is None:
            return None
        if failed.name not in self._replays:
            steps = self._repeatable(failed)
            self._replays[failed.name] = (
                SessionCopy(self._engine, self.graph, steps, self.fed, []) if steps else None
            )
        if copy := self._replays[failed.name]:
            try:
                copy.run(session, watch, feeds, None, None, may_stop=False)
            except errors.OpError as again:
                return failure_of(again) if type(again) is type(error) else None
        return self._failure_without_replay(watch, failed)

    @functools.cached_property
    def objectives(self) -> list[Objective]:
        return objectives_among(step.node for step in self.steps if not step.is_fed)

    @functools.cached_property
    def written(self) -> set[object]:
        return {variable for step in self.steps for variable in self._touched(step)}

    def _needed_steps(self) -> list[Step]:
        def needs(op: Any) -> Iterator[Any]:
            yield from (t.op for t in op.inputs if (t.op.name, t.value_index) not in self.fed)
            yield from op.control_inputs

        find, fed_names = self.graph.get_operation_by_name, {name for name, _ in self.fed}
        roots = [*(name for name, slot in self.fetches if (name, slot) not in self.fed), *self.targets]
        running = closure(map(find, roots), needs)
        running -= {op for op in running if op.type in ops.PLACEHOLDERS and op.name in fed_names}
        steps = []
        for op in sorted(running | set(map(find, fed_names)), key=lambda op: op._id):
            step = self._reader.step_of(op)
            if op not in running:
                step.inputs, step.controls, step.callees, step.is_fed = [], [], [], True
                step.is_stateful, step.node.source = False, "data"
            steps.append(step)
        return steps

    def _list_imported_nodes(self) -> None:
        """All of them, so that the listing is the same whatever is fetched."""
        if any(step.node.site is None for step in self.steps):
            origins = ((op, records.origin_of(self._engine, op)) for op in self.graph.get_operations())
            nodes = [self._reader.step_of(op).node for op, origin in origins if origin.site is None]
            self._engine.listings.add("graph", nodes)

    def _touched(self, step: Step) -> list[object]:
        """The variables that the step may change."""
        if not step.has_effects:
            return []
        handles = (ref for ref in step.inputs if is_handle(self.scope.steps[ref[0]].dtypes[ref[1]]))
        return [self.scope.variable(ref) for ref in handles]

    def _repeatable(self, failed: Step) -> list[Step]:
        steps = self.scope.steps
        followers: dict[str, list[Step]] = {name: [] for name in steps}
        for step in self.steps:
            for name in sources(step):
                followers[name].append(step)

        def after(roots: Iterable[Step]) -> set[Step]:
            return closure(roots, lambda step: followers[step.name])

        # In a loop, what follows the node may have run in an earlier iteration.
        never_ran = {step for step in after([failed]) if not (failed.loops and step.loops)}
        may_have_run = [step for step in self.steps if step not in never_ran or step is failed]
        changed = {variable for step in may_have_run for variable in self._touched(step)}
        # Of several nodes that fail, TensorFlow names any. We want the first, and whole loops.
        earlier = self.steps[: self.steps.index(failed) + 1]
        before = {*earlier, *(s for s in self.steps if s.loops and s.loops[:1] == failed.loops[:1])}
        unsafe = after(step for step in before if step.has_effects or step.node.key in changed)
        while broken := {s.loops[0] for s in unsafe & before if s.loops} & {
            s.loops[0] for s in before - unsafe if s.loops
        }:
            unsafe |= after(step for step in before if step.loops and step.loops[0] in broken)
        return [step for step in self.steps if step in before and step not in unsafe]

    def _failure_without_replay(self, watch: Watch, failed: Step) -> Failure:
        activation, inputs = Activation(failed), []
        for name, slot in map(self.scope.source, failed.inputs):
            source = self.scope.steps[name].node
            execution = watch.run.latest.get(source.key)
            if execution is None:
                outputs = [Tensor(f"{name}:{i}", spec) for i, spec in enumerate(source.outputs)]
                execution = watch.record(source, activation, (), outputs)
            inputs.append(execution.outputs[slot])
        is_partial = any(tensor.value is None and tensor.absence != "opaque" for tensor in inputs)
        execution = watch.record_failure(failed.node, activation, inputs)
        return Failure(watch, execution, replay.NOT_KEPT_REMARK if is_partial else "")

"""A tapped copy of a `Session.run` that has variables of its own, and nothing that has an effect."""

import itertools
from collections.abc import Sequence
from typing import Any

from tensorflow.core.framework import node_def_pb2

from tensordbg.engine.engine import Engine
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Run, Source, Tensor
from tensordbg.runtimes.tensorflow.bodies import Ref, Step
from tensordbg.runtimes.tensorflow.checking import effects
from tensordbg.runtimes.tensorflow.session_copy import SessionCopy, run_unseen
from tensordbg.runtimes.tensorflow.session_plan import SessionPlan


class ReplayCopy(SessionCopy):
    def __init__(self, engine: Engine, plan: SessionPlan, variables: Sequence[str]) -> None:
        """What the plan's unrepeatable nodes gave is among its feeds."""
        self._variables = variables
        super().__init__(engine, plan.graph, plan.steps, plan.fed, [])
        self._setters, self._fetches = self._fetches, []

    def replay(self, session: Any, watch: Watch, feeds: Any, old_values: Sequence[Any]) -> None:
        given = [(n, value) for n, value in enumerate(old_values) if value is not None]
        with self._running(session):
            targets = [self._setters[2 * n + 1].oper for n, _ in given]
            if targets:
                run_unseen(
                    session, None, {self._setters[2 * n]: value for n, value in given}, [], targets, None
                )
        self.run(session, watch, feeds, None, None)

    def copy(self, step: Step) -> Any:
        if step.name in self._shared or not effects.is_unrepeatable(step):
            node = super().copy(step)
            if step.name in self._variables:
                node.attr["shared_name"].s = node.name.encode()
            return node
        node = node_def_pb2.NodeDef(name=self.node(step.name), op="NoOp")
        controls = [f"^{self.node(name)}" for name in step.controls]
        if effects.HANDING_ON.match(step.op):
            node.op, node.attr["T"].type = "Identity", step.dtypes[0].as_datatype_enum
            node.input.extend([self.tensor(step.inputs[0]), *controls])
        else:
            node.input.extend(
                dict.fromkeys(
                    [*controls, *(f"^{self.node(ref[0])}" for ref in step.inputs if self._is_copied(ref))]
                )
            )
        return node

    def _is_shared(self, step: Step) -> bool:
        return step.name not in self._variables and not step.inputs and super()._is_shared(step)

    def _build(self, steps: Sequence[Step], fetches: Sequence[Ref]) -> tuple[list[Any], str, list[str]]:
        nodes, last, texts = super()._build(steps, fetches)
        for step in (self._steps[name] for name in self._variables):
            own, is_resource = self.node(step.name), step.op == "VarHandleOp"
            # The copy's own node waits for the taps before it.
            twin = self.copy(step)
            twin.name = f"{own}/tensordbg_twin"
            given = node_def_pb2.NodeDef(name=f"{own}/tensordbg_old", op="Placeholder")
            setter = node_def_pb2.NodeDef(name=f"{own}/tensordbg_set", input=[twin.name, given.name])
            setter.op = "AssignVariableOp" if is_resource else "Assign"
            given.attr["dtype"].type = setter.attr["dtype" if is_resource else "T"].type = step.variable_type
            setter.attr["validate_shape"].b = False
            nodes += [twin, given, setter]
            texts += [f"{given.name}:0", f"{setter.name}:0"]
        return nodes, last, texts


def link_calls(engine: Engine, run: Run) -> None:
    """Taps see a function's arguments and results as new arrays, which are known by their elements."""
    values, seen = Values(engine.frameworks, None), set[object]()

    def link(tensor: Tensor, before: int) -> None:
        if values.is_bad(tensor) and (elements := values.dense(tensor)) is not None:
            earlier = [
                t
                for each in itertools.islice(run.executions, before)
                for t in each.outputs
                if t.spec == tensor.spec
            ]
            same = (
                t
                for t in reversed(earlier)
                if (other := values.dense(t)) is not None and other.tobytes() == elements.tobytes()
            )
            tensor.source = next(map(Source.copy, same), None)

    for execution in run.executions:
        if execution.activation not in seen:
            seen.add(execution.activation)
            for tensor in execution.activation.arguments.values():
                link(tensor, execution.index)
        for tensor in execution.outputs if execution.node.callees else ():
            link(tensor, execution.index)

"""Runs a `tf.function` node by node, on the thread that called it."""

import collections
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow.python.framework import dtypes, errors

from tensordbg.engine.failures import Failure
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Activation, Held, Source, Tensor
from tensordbg.runtimes.tensorflow import kernels, ops
from tensordbg.runtimes.tensorflow.bodies import Body, Path, Step
from tensordbg.runtimes.tensorflow.checking import effects
from tensordbg.runtimes.tensorflow.checking.effects import Log
from tensordbg.runtimes.tensorflow.kernels import Kernel
from tensordbg.runtimes.tensorflow.streams import Streams

# These need the executor's own frames, or resources that last for just one of its steps.
_GRAPH_ONLY = ops.ROUTING | ops.MERGES | {"TensorArrayV3", "StackV2", "VariableV2", "TemporaryVariable"}


def can_interpret(body: Body) -> bool:
    return not any(
        step.op in _GRAPH_ONLY or step.op.startswith("TPU") or (ops.is_collective(step.op) and not step.peers)
        for each in body.walk()
        for step in each.steps
    )


@dataclass(frozen=True, slots=True)
class Call:
    body: Body
    activation: Activation
    path: Path
    is_compiled: bool


class Interpreter:
    def __init__(self, watch: Watch, streams: Streams, cache: dict[Step, Kernel]) -> None:
        self.watch = watch
        self._streams = streams
        self._kernels = cache
        self.report = watch.report
        # What a replay of this run would need.
        self.log: Log = {}

    def run(self, body: Body, values: Sequence[Any]) -> list[Held]:
        activation = Activation(body.graph, replica=self.watch.engine.thread.replica)
        call = Call(body, activation, (), body.is_compiled)
        arguments = []
        for node, value in zip(body.arguments.values(), values, strict=True):
            tensor = Tensor(f"{node.name}:0", ops.spec_of(value), value)
            if value.dtype != dtypes.resource:
                self.report(node, call.activation, (), [tensor], ())
            arguments.append(Held(value, tensor).current())
        return self._run_body(call, arguments)

    def execute(self, call: Call, step: Step, inputs: list[Held]) -> list[Any] | None:
        """None for a step that is left out."""
        try:
            values = [held.value for held in inputs]
            return self.watch.execute(step.node, functools.partial(self.compute, call, step, values))
        except errors.OpError as error:
            if step.name not in call.body.needed:
                return None
            self.fail(call, step, inputs).attach(error)
            # As the compiled function would, so that TensorFlow adds where the node was defined.
            error._message += f"\n\t [[{{{{function_node {call.body.name}}}}}{{{{node {step.name}}}}}]]"
            raise

    def compute(self, call: Call, step: Step, values: list[Any]) -> list[Any]:
        kernel = self._kernels.get(step) or self._kernels.setdefault(step, Kernel(step))
        if not call.is_compiled:
            is_draw = step.is_seeded and not any(map(ops.is_opaque, step.dtypes))
            return self._streams.draw(call.path, step, values) if is_draw else kernel.run(values)
        if step.op == "Assert":
            return []
        if ops.RANDOM.search(step.op):
            return kernel.run_as_function(values, compiled=True)
        try:
            return kernel.run(values)
        except errors.OpError:
            # XLA has ops of its own, and lets some things through, such as an index out of range.
            return kernel.run_as_function(values, compiled=True)

    def fail(self, call: Call, step: Step, inputs: list[Held]) -> Failure:
        tensors = [held.tensor for held in inputs]
        return Failure(self.watch, self.watch.record_failure(step.node, call.activation, tensors))

    def run_callees(self, call: Call, step: Step, inputs: list[Held]) -> list[Held]:
        if step.op in ops.WHILES:
            for iteration in itertools.count():
                loop = Activation(step.node.key, call.activation, iteration=iteration)
                if not _is_true(self.enter(call, step, 0, inputs, loop)[0].value):
                    break
                inputs = self.enter(call, step, 1, inputs, loop)
            return inputs
        if step.op in ops.IFS:
            return self.enter(call, step, 0 if _is_true(inputs[0].value) else 1, inputs[1:])
        if step.op in ops.CASES:
            index, last = int(inputs[0].value), len(step.callees) - 1
            return self.enter(call, step, index if 0 <= index < last else last, inputs[1:])
        return self.enter(call, step, 0, inputs)

    def enter(
        self, call: Call, step: Step, index: int, inputs: list[Held], loop: Activation | None = None
    ) -> list[Held]:
        body = step.callees[index]
        activation = Activation(body.graph, loop or call.activation, step.node)
        is_compiled = call.is_compiled or step.is_compiled_call
        return self._run_body(Call(body, activation, (*call.path, (step, index)), is_compiled), inputs)

    def finish(self, call: Call, step: Step, inputs: list[Held], values: list[Any]) -> list[Held]:
        name = step.node.name
        outputs = [Held(v, Tensor(f"{name}:{slot}", ops.spec_of(v), v)) for slot, v in enumerate(values)]
        shown = [held.tensor for held in outputs]
        handles = written_handles(step.op, [held.value for held in inputs])
        if handles and not shown:
            value = read_variable(handles[0], step.variable_type)
            shown = [Tensor(f"{name}:0", ops.spec_of(value), value, is_fixed=True)]
        self.report(
            step.node, call.activation, [held.tensor for held in inputs], shown, [h._id for h in handles]
        )
        return [held.current() for held in outputs] if self.watch.run.injected else outputs

    def run_step(self, call: Call, step: Step, inputs: list[Held]) -> list[Held] | None:
        # An unused result is worth showing, but not a side effect that TensorFlow would prune.
        if step.name not in call.body.needed and step.has_effects and not ops.takes_seed(step.op):
            return None
        if not step.callees:
            values = self.execute(call, step, inputs)
            if values and (step.is_stateful or "PyFunc" in step.op) and effects.kept_slots(step):
                self.log.setdefault((call.path, step), []).append(values)
            return None if values is None else self.finish(call, step, inputs, values)
        try:
            results = self.run_callees(call, step, inputs)
        except errors.OpError:
            if step.name in call.body.needed:
                raise
            return None
        outputs = self.finish(call, step, inputs, [held.value for held in results])
        for held, result in zip(outputs, results, strict=True):
            held.tensor.source = Source.copy(result.tensor)
        return outputs

    def _run_body(self, call: Call, arguments: list[Held]) -> list[Held]:
        body = call.body
        known = {name: [held] for name, held in zip(body.arguments, arguments, strict=True)}
        call.activation.arguments = {node.key: known[name][0].tensor for name, node in body.arguments.items()}
        uses = collections.Counter(name for step in body.steps for name, _ in step.inputs)
        uses.update(name for name, _ in body.returns)
        for step in body.steps:
            if all(name in known for name, _ in step.inputs):
                outputs = self.run_step(call, step, [known[name][slot] for name, slot in step.inputs])
                if outputs is not None and uses[step.name]:
                    known[step.name] = outputs
            for name, _ in step.inputs:
                uses[name] -= 1
                if not uses[name]:
                    known.pop(name, None)
        return [known[name][slot] for name, slot in body.returns]


def written_handles(op: str, inputs: Sequence[Any]) -> list[Any]:
    return [value for value in inputs if value.dtype == dtypes.resource] if ops.writes_variable(op) else []


def read_variable(handle: Any, dtype: int) -> Any:
    """A write has no output, so the variable's new value is shown as one."""
    return kernels.execute("ReadVariableOp", [handle], 1, ("dtype", dtype))[0]


def _is_true(predicate: Any) -> bool:
    value = np.asarray(predicate._numpy())
    return bool(value) if value.ndim == 0 else value.size > 0

"""Interprets a `tf.function` call again, on copies of its variables, and with nothing that has an effect."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tensorflow.python.eager import context
from tensorflow.python.framework import constant_op, dtypes

from tensordbg.engine.checking import replays
from tensordbg.engine.engine import Engine
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Program
from tensordbg.graph.run import Execution, Held, Run, Source, Tensor, Unreproduced
from tensordbg.runtimes.tensorflow import kernels, ops
from tensordbg.runtimes.tensorflow.bodies import Body, Step
from tensordbg.runtimes.tensorflow.checking import effects, variables
from tensordbg.runtimes.tensorflow.checking.effects import Log
from tensordbg.runtimes.tensorflow.interpreter import Call, Interpreter, can_interpret
from tensordbg.runtimes.tensorflow.streams import Streams

# Among a replay's results, the first bad gradient that its optimizer gets.
GRADIENT = "gradient"
# The records of bad tensors that `tf.py_function`s have lately returned.
returned: collections.deque[Tensor] = collections.deque(maxlen=16)
# Each is called with every node that takes elements from an iterator.
on_iteration: list[Any] = []


def replay(
    engine: Engine,
    body: Body,
    program: Program,
    number: int,
    inputs: Sequence[Any],
    records: Sequence[Tensor],
    after: Mapping[int, Any],
    log: Log,
) -> dict[Hashable, Tensor]:
    """A variable's record has the value that it began with, and `after` those that ended up bad."""
    watch, arguments, results = repeat(engine, body, program, number, inputs, records, log)
    run = watch.run
    before = {a._id: r for a, given, r in zip(arguments, inputs, records, strict=False) if a is not given}
    for node, record in zip(body.arguments.values(), records, strict=True):
        if node.key in run.latest:
            replays.link(run.latest[node.key].outputs[0], record)
    _link_outside(Values(engine.frameworks, None), run)
    spoiled = {
        arguments[n]._id: Tensor(records[n].name, ops.spec_of(value), value) for n, value in after.items()
    }
    last = variables.follow(run, before, spoiled, _variable_read)
    found: dict[Hashable, Tensor] = dict(enumerate(held.tensor for held in results))
    found |= {("variable", n): last[arguments[n]._id] for n in after if arguments[n]._id in last}
    return found | _bad_gradient(Values(engine.frameworks, None), run)


def repeat(
    engine: Engine,
    body: Body,
    program: Program,
    number: int,
    inputs: Sequence[Any],
    records: Sequence[Tensor],
    log: Log,
) -> tuple[Watch, list[Any], Sequence[Held]]:
    """Also gives the arguments, with the copies in the place of the variables, and the results."""
    if not can_interpret(body):
        raise Unreproduced("only TensorFlow's executor can run it")
    arguments, copies = list(inputs), set[Hashable]()
    for position, record in enumerate(records):
        if inputs[position].dtype == dtypes.resource and record.spec.dtype != "resource":
            arguments[position] = _new_variable(record.value, inputs[position].device)
            copies.add(arguments[position]._id)
    named = zip(body.arguments.values(), inputs, strict=True)
    details = {"arguments": {node.name: value for node, value in named if value.dtype != dtypes.resource}}
    with replays.replaying(engine, number, program, details) as watch:
        return watch, arguments, _Replay(watch, log, copies).run(body, arguments)


class _Replay(Interpreter):
    def __init__(self, watch: Watch, log: Log, own_variables: set[Hashable]) -> None:
        super().__init__(watch, Streams(b"", None), {})
        self._log = {key: iter(executions) for key, executions in log.items()}
        self._own_variables = own_variables

    def compute(self, call: Call, step: Step, values: list[Any]) -> list[Any]:
        if effects.HANDING_ON.match(step.op):
            return values[:1]
        if not effects.is_unrepeatable(step):
            handles = {each._id for each in values if each.dtype == dtypes.resource}
            if step.has_effects and not handles <= self._own_variables:
                raise Unreproduced(f"running {step.node.name} again would write a variable")
            return super().compute(call, step, values)
        kept = next(self._log.get((call.path, step), iter(())), None)
        if kept is None and effects.kept_slots(step) and step.name in call.body.needed:
            raise Unreproduced(f"what {step.node.name} gave inside a loop or under XLA was not kept")
        return [
            constant_op.constant(0) if each is None else each for each in kept or [None] * len(step.dtypes)
        ]

    def run_step(self, call: Call, step: Step, inputs: Any) -> Any:
        """The compiled function has not run such a step, so nothing of it was kept."""
        is_pruned = step.name not in call.body.needed and effects.is_unrepeatable(step)
        return None if is_pruned else super().run_step(call, step, inputs)


def _new_variable(value: Any, device: str) -> Any:
    kind = ("dtype", value._datatype_enum())
    attributes = (*kind, "shape", None, "shared_name", context.anonymous_name())
    [handle] = kernels.execute("VarHandleOp", [], 1, attributes, device)
    kernels.execute("AssignVariableOp", [handle, value], 0, kind, device)
    return handle


def _variable_read(execution: Execution) -> Hashable:
    return getattr(execution.inputs[0].value, "_id", None)


def _link_outside(values: Values, run: Run) -> None:
    for execution in run.executions:
        if execution.node.op in ("IteratorGetNext", "IteratorGetNextSync", "OptionalGetValue"):
            for listener in on_iteration:
                listener(execution)
        elif execution.node.op == "EagerPyFunc" and not any(map(values.is_bad, execution.inputs)):
            for tensor in filter(values.is_bad, execution.outputs):
                same = (each for each in reversed(returned) if _is_same(values, each, tensor))
                tensor.source = next(map(Source.copy, same), None)


def _is_same(values: Values, a: Tensor, b: Tensor) -> bool:
    ours, theirs = values.dense(a), values.dense(b)
    return ours is not None and theirs is not None and ours.tobytes() == theirs.tobytes()


def _bad_gradient(values: Values, run: Run) -> dict[Hashable, Tensor]:
    given = (tensor for each in run.executions if each.node.op == "IsFinite" for tensor in each.inputs)
    return next(({GRADIENT: tensor} for tensor in given if values.is_bad(tensor)), {})

"""Finds the inputs of the node at which a compiled `tf.function` has just failed.

The function is interpreted again with nothing that has an effect. Whatever depends on such a step,
or on a variable that the failed run may have written, has no value and reads "not kept".
"""

from collections.abc import Callable, Sequence
from typing import Any

from tensorflow.python.framework import dtypes, errors

from tensordbg.engine.failures import Failure
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Activation, Held, Tensor
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.bodies import Body, Step
from tensordbg.runtimes.tensorflow.interpreter import Call, Interpreter
from tensordbg.runtimes.tensorflow.streams import Streams

# Trying again would not show these, or would make matters worse.
NOT_REPLAYED = (
    errors.OutOfRangeError,
    errors.ResourceExhaustedError,
    errors.CancelledError,
    errors.AbortedError,
    errors.DeadlineExceededError,
    errors.UnavailableError,
)
NOT_KEPT_REMARK = (
    "The run was compiled, and some of this node's inputs cannot be computed again: they come from an "
    "iterator, a random op or a variable that may have changed. TensorFlow names this node, which may "
    "stand for others fused into it. To see every value, run again with a breakpoint on it."
)
# In place of a value: it may have been computed, or it cannot have been, as it follows the failure.
_UNKNOWN, _NEVER = object(), object()


def replay(new_watch: Callable[[], Watch], body: Body, values: Sequence[Any], error: Any) -> Failure | None:
    first = _Replay(new_watch(), body, error, written=set())
    first.run(body, values)
    if not first.read & first.written:
        return first.failure
    second = _Replay(new_watch(), body, error, first.written)
    second.run(body, values)
    return second.failure


class _Replay(Interpreter):
    def __init__(self, watch: Watch, body: Body, error: Any, written: set[int]) -> None:
        super().__init__(watch, Streams(b"", None), {})
        self.report = watch.record  # type: ignore[assignment]
        self._error = error
        self._named = ops.failed_node(error)
        self._stale = frozenset(written)
        self._never: set[tuple[Activation, str]] = set()
        self.read: set[int] = set()
        self.written = set(written)
        self.failure: Failure | None = None

    def run_step(self, call: Call, step: Step, inputs: list[Held]) -> list[Held] | None:
        if step.name not in call.body.needed:
            return None
        values = [held.value for held in inputs]
        if step.callees:
            results = self.run_callees(call, step, inputs)
            if any(held.value is _NEVER for held in results):
                self._never.add((call.activation, step.name))
            return results
        if any(v is _NEVER for v in values) or any(
            (call.activation, c) in self._never for c in step.controls
        ):
            return self._without_values(call, step, _NEVER)
        handles = {v._id for v in values if v is not _UNKNOWN and v.dtype == dtypes.resource}
        if ops.reads_variable(step.op):
            self.read |= handles
        is_stale = ops.reads_variable(step.op) and handles & self._stale
        if step.has_effects or is_stale or any(value is _UNKNOWN for value in values):
            return self._pass_over(call, step, inputs, handles)
        try:
            return self.finish(call, step, inputs, self.compute(call, step, values))
        except errors.OpError as error:
            if self.failure is None and type(error) is type(self._error):
                self.failure = self.fail(call, step, inputs)
            return self._without_values(call, step, _NEVER)

    def run_callees(self, call: Call, step: Step, inputs: list[Held]) -> list[Held]:
        is_loop = step.op in ops.WHILES
        if not is_loop and (len(step.callees) == 1 or not _is_absent(inputs[0])):
            return super().run_callees(call, step, inputs)
        iteration = 0
        while is_loop and not any(held.value is _NEVER for held in inputs):
            loop = Activation(step.node.key, call.activation, iteration=iteration)
            [test] = self.enter(call, step, 0, inputs, loop)
            if _is_absent(test):
                break
            if not bool(test.value):
                return inputs
            failure, iteration = self.failure, iteration + 1
            inputs = self.enter(call, step, 1, inputs, loop)
            if self.failure is not failure:
                # Without its inputs' values, we cannot tell in which iteration the node failed.
                loop.iteration = None if self.failure and self.failure.remark else loop.iteration
                return self._without_values(call, step, _NEVER)
        if any(held.value is _NEVER for held in (inputs if is_loop else inputs[:1])):
            return self._without_values(call, step, _NEVER)
        # Which way it went is unknown, so every way is followed for what it may have written.
        failure = self.failure
        blind = [_blinded(held) for held in (inputs if is_loop else inputs[1:])]
        for index in range(len(step.callees)):
            self.enter(call, step, index, blind)
        return self._without_values(call, step, _UNKNOWN if self.failure is failure else _NEVER)

    def _pass_over(self, call: Call, step: Step, inputs: list[Held], handles: set[int]) -> list[Held]:
        if self.failure is None and self._is_named(call, step):
            self.failure = self.fail(call, step, inputs)
            if any(map(_is_absent, inputs)):
                self.failure.remark = NOT_KEPT_REMARK
            return self._without_values(call, step, _NEVER)
        if step.has_effects:
            self.written |= handles
        outputs = self._without_values(call, step, _UNKNOWN)
        self.report(step.node, call.activation, [h.tensor for h in inputs], [h.tensor for h in outputs], ())
        return outputs

    def _is_named(self, call: Call, step: Step) -> bool:
        function, name = self._named
        path = "/".join([*(caller.name for caller, _ in call.path), step.name])
        return name == path or (name == step.name and function == call.body.name)

    def _without_values(self, call: Call, step: Step, marker: object) -> list[Held]:
        if marker is _NEVER:
            self._never.add((call.activation, step.name))
        specs = enumerate(step.node.outputs)
        return [Held(marker, Tensor(f"{step.node.name}:{slot}", spec)) for slot, spec in specs]


def _is_absent(held: Held) -> bool:
    return held.value is _UNKNOWN or held.value is _NEVER


def _blinded(held: Held) -> Held:
    if _is_absent(held) or held.value.dtype == dtypes.resource:
        return held
    return Held(_UNKNOWN, Tensor(held.tensor.name, held.tensor.spec))

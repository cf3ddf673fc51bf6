"""Eager ops as nodes. The hooks on ops are in place only while something waits for such a node."""

import functools
import re
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import core
from tensorflow.python.framework import dtypes, errors
from tensorflow.python.framework import ops as tf_ops

from tensordbg.engine.eager import Attempt, EagerWatch
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import interpreter, kernels, ops
from tensordbg.runtimes.tensorflow.checking import gradients, lookups
from tensordbg.runtimes.tensorflow.checking.eager import Inspector
from tensordbg.tensors.view import view_of_array


class _FastPath(threading.local):
    """Only an op callback is told the tensors that the fast path made of an op's arguments."""

    latest: tuple[Any, Any, Any] | None = None

    def __call__(self, op: str, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
        self.latest = (inputs, attributes, outputs)


def install(engine: Engine) -> None:
    fast_path, execute_op = pywrap_tfe.TFE_Py_FastPathExecute, pywrap_tfe.TFE_Py_Execute
    to_exception, guard, thread = (
        core._status_to_exception,
        engine.guard("stopping at eager ops"),
        engine.thread,
    )
    callback, untraced = _FastPath(), engine.host.untraced

    inspector = Inspector(engine)
    gradients.install(engine, inspector.forget_old_forwards)

    def begin(op: str, name: object) -> tuple[EagerWatch, Attempt] | None:
        if thread.is_looking or ops.definition(op) is None:
            return None
        watch = engine.eager_run()
        return watch, watch.begin(op, name if isinstance(name, str) else None)

    def finish(watch: EagerWatch, attempt: Attempt, inputs: Any, attributes: Any, outputs: Any) -> None:
        node = attempt.node
        named = dict(zip(attributes[::2], attributes[1::2], strict=True)) if attributes else {}
        node.attributes = functools.partial(_readable, node.op, named)
        node.lookups = lookups.of_op(node.op)
        if watch.keeps_values:
            node.compute = kernels.computation(node.op, attributes, inputs, len(outputs or ()))
        if attributes:
            # The tape hands this very tuple to the op's gradient function.
            watch.notes[id(attributes)] = (node.origin, attributes)
        handles = interpreter.written_handles(node.op, inputs)
        if handles and not outputs and watch.keeps_values:
            dtype = dtypes.as_dtype(named.get("dtype", named.get("T")))
            outputs = [interpreter.read_variable(handles[0], dtype.as_datatype_enum)]
        results = [Tensor("", ops.spec_of(output), output) for output in outputs or ()]
        watch.finish(attempt, _operands(watch, node.op, inputs), results, [h._id for h in handles])

    def slow_path(handle: Any, device: str, op: Any, inputs: Any, attributes: Any, count: int) -> Any:
        """Unlike the fast path, this raises its errors ready-made, past the hook on their conversion."""
        try:
            return execute_op(handle, device, op, inputs, attributes, count)
        except errors.OpError as error:
            if not thread.is_looking:
                guard.call(_note_failure, engine, error, inputs, None)
            raise

    def run(begun: tuple[EagerWatch, Attempt], path: Any, *args: Any) -> Any:
        return begun[0].execute(begun[1].node, functools.partial(path, *args))

    def watched_fast_path(ctx: Any, op: str, name: object, *args: Any) -> Any:
        wants_op = engine.gears.wants_op
        begun = (not wants_op or wants_op(op)) and untraced(guard.call, begin, op, name)
        if not begun:
            return fast_path(ctx, op, name, *args)
        state = ctx._thread_local_data
        others = state.op_callbacks
        state.op_callbacks = [*others, callback]
        try:
            result = run(begun, fast_path, ctx, op, name, *args)
        finally:
            state.op_callbacks = others
        seen, callback.latest = callback.latest, None
        if seen:
            untraced(guard.call, finish, *begun, *seen)
        return result

    def watched_slow_path(handle: Any, device: str, op: Any, inputs: Any, attributes: Any, count: int) -> Any:
        name = sys._getframe(2 if engine.checks.is_on else 1).f_locals.get("name")
        begun = untraced(guard.call, begin, op.decode() if isinstance(op, bytes) else op, name)
        if not begun:
            return slow_path(handle, device, op, inputs, attributes, count)
        outputs = run(begun, slow_path, handle, device, op, inputs, attributes, count)
        untraced(guard.call, finish, *begun, inputs, attributes, outputs)
        return outputs

    def rearm() -> None:
        is_on = engine.sees_eager_ops
        fast, slow = (watched_fast_path, watched_slow_path) if is_on else (fast_path, slow_path)
        if engine.checks.is_on:
            fast, slow = inspector.around_fast_path(fast), inspector.around_slow_path(slow)
        pywrap_tfe.TFE_Py_FastPathExecute, pywrap_tfe.TFE_Py_Execute = fast, slow

    @replaces(core, "_status_to_exception")
    def convert_and_note(status: Any) -> Any:
        error = to_exception(status)
        if not thread.is_looking:
            guard.call(_note_fast_failure, engine, error, sys._getframe(1))
        return error

    engine.on_rearm.append(rearm)
    rearm()


def _failed_op(error: Any) -> str | None:
    named = re.findall(r"\[Op:(\w+)\]", error.message)
    return named[-1] if named and ops.definition(named[-1]) else None


def _note_fast_failure(engine: Engine, error: Any, caller: FrameType) -> None:
    """Reads the op's arguments off the frame that ran it, so no op needs a hook for this."""
    op, wrapper = _failed_op(error), caller.f_back
    if op and wrapper and caller.f_code is tf_ops.raise_from_not_ok_status.__code__:
        inputs = ops.flat_inputs(op, map(wrapper.f_locals.__getitem__, wrapper.f_code.co_varnames))
        _note_failure(engine, error, inputs, caller.f_locals.get("name"))


def _note_failure(engine: Engine, error: Any, inputs: Sequence[Any], name: str | None) -> None:
    if (op := _failed_op(error)) is None:
        return
    is_watched = engine.needs_eager_nodes
    watch = engine.eager_run() if is_watched else engine.unwatched_eager_run()
    with engine.looking():
        values = [_as_value(engine, value) for value in inputs]
    attempt = watch.begin(op, name)
    Failure(watch, watch.fail(attempt, _operands(watch, op, values))).attach(error)
    if not is_watched:
        engine.origins.settle()


def _as_value(engine: Engine, argument: Any) -> Any:
    if isinstance(argument, tf_ops.EagerTensor):
        return argument
    framework = engine.frameworks.of_type(type(argument))
    return np.array(framework.view(argument).elements if framework else argument)


def _operands(watch: EagerWatch, op: str, values: Sequence[Any]) -> list[Tensor]:
    arguments = [argument.name for argument in ops.definition(op).input_arg]
    names = arguments if len(arguments) == len(values) else [f"input {i}" for i in range(len(values))]
    specs = (view_of_array(v).spec if isinstance(v, np.ndarray) else ops.spec_of(v) for v in values)
    return [watch.tensor(*each) for each in zip(names, specs, values, strict=True)]


def _readable(op: str, attributes: dict[str, Any]) -> dict[str, object]:
    types = {declared.name for declared in ops.definition(op).attr if declared.type == "type"}
    return {
        name: dtypes.as_dtype(value).name if name in types else value
        for name, value in attributes.items()
        if value is not None
    }

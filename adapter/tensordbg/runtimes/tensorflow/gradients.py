"""Tells each node its pass, and each gradient node its forward node."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import backprop, context, execute, imperative_grad
from tensorflow.python.eager import record as tape_record
from tensorflow.python.framework import ops as tf_ops
from tensorflow.python.framework import tensor as tf_tensor
from tensorflow.python.ops import gradients_util, resource_variable_ops
from tensorflow.python.training import optimizer

from tensordbg.engine.engine import Engine
from tensordbg.graph.node import Origin
from tensordbg.runtimes.patching import mark_pass, replaces
from tensordbg.runtimes.tensorflow import records


class _Tagged(tuple[Any, ...]):
    """An op's attributes, which the tape hands back unchanged to its gradient function."""

    origin: Origin


def install(engine: Engine) -> None:
    mark_pass(engine, gradients_util, "_GradientsHelper", "backward")
    mark_pass(engine, optimizer.Optimizer, "apply_gradients", "update", lambda: end_step(engine))
    _follow_graph_gradients(engine)
    _follow_tapes(engine)
    _follow_hand_written_steps(engine)


def end_step(engine: Engine) -> None:
    if not context.executing_eagerly() or engine.thread.is_looking:
        return
    if team := engine.thread.team:
        team.ends_run = True
    else:
        engine.end_eager_run()


def _as_gradient_of(engine: Engine, forward: Origin | None, work: Callable[..., Any], *args: Any) -> Any:
    thread = engine.thread
    outer, thread.forward = thread.forward, forward
    try:
        return work(*args)
    finally:
        thread.forward = outer


def _note_gradients(engine: Engine, forward: Origin, gradients: Sequence[Any]) -> None:
    for slot, gradient in enumerate(gradients):
        if isinstance(gradient, tf_tensor.Tensor):
            forward.gradients.setdefault(slot, []).append(engine.frameworks.symbol(gradient) or gradient)


def _follow_graph_gradients(engine: Engine) -> None:
    differentiate, aggregate = gradients_util._MaybeCompile, gradients_util._AggregatedGrads

    @replaces(gradients_util, "_MaybeCompile")
    def differentiate_op(scope: Any, op: Any, *args: Any) -> Any:
        return _as_gradient_of(engine, records.origin_of(engine, op), differentiate, scope, op, *args)

    @replaces(gradients_util, "_AggregatedGrads")
    def aggregate_for_op(grads: Any, op: Any, *args: Any) -> Any:
        forward = records.origin_of(engine, op)
        gradients = _as_gradient_of(engine, forward, aggregate, grads, op, *args)
        engine.build_guard.call(_note_gradients, engine, forward, gradients)
        return gradients


def _follow_tapes(engine: Engine) -> None:
    record, differentiate = execute.record_gradient, backprop._gradient_function
    backpropagate, thread = imperative_grad.imperative_grad, engine.thread

    @replaces(execute, "record_gradient")
    def record_with_origin(op_name: str, inputs: Any, attrs: Any, outputs: Any) -> None:
        if not context.executing_eagerly() and isinstance(outputs, list | tuple) and outputs:
            attrs = _Tagged(attrs or ())
            attrs.origin = records.origin_of(engine, outputs[0].op)
        record(op_name, inputs, attrs, outputs)

    def follow_custom(name: str) -> None:
        record_custom = getattr(tape_record, name)

        @replaces(tape_record, name)
        def record_function_or_custom_gradient(
            op_type: str,
            output_tensors: Any,
            input_tensors: Any,
            backward_function: Any,
            *args: Any,
            **kwargs: Any,
        ) -> Any:
            if output_tensors and type(output_tensors[0]) is tf_ops.SymbolicTensor:
                forward = records.origin_of(engine, output_tensors[0].op)
                backward_function = functools.partial(_as_gradient_of, engine, forward, backward_function)
            return record_custom(op_type, output_tensors, input_tensors, backward_function, *args, **kwargs)

    follow_custom("record_operation")
    follow_custom("record_operation_backprop_only")

    def differentiate_op(op: str, attributes: Any, *args: Any) -> Any:
        watch = thread.eager or engine.observer.thread.sketch
        noted = watch.notes.get(id(attributes)) if watch else None
        forward = noted[0] if noted else getattr(attributes, "origin", None)
        if forward and (thread.eager or not noted):
            engine.build_guard.call(_note_gradients, engine, forward, args[3])
        return _as_gradient_of(engine, forward, differentiate, op, attributes, *args)

    @replaces(imperative_grad, "imperative_grad")
    def backpropagate_in_pass(*args: Any, **kwargs: Any) -> Any:
        # Plain eager training should not pay for a hook on every op.
        is_watched = engine.sees_eager_ops or not context.executing_eagerly()
        pywrap_tfe.TFE_Py_RegisterGradientFunction(differentiate_op if is_watched else differentiate)
        outer, thread.pass_ = thread.pass_, "backward"
        try:
            return backpropagate(*args, **kwargs)
        finally:
            thread.pass_ = outer


def _follow_hand_written_steps(engine: Engine) -> None:
    """Without an optimizer, a step is a tape and then writes to weights; the next tape ends it."""
    open_tape, thread = backprop.GradientTape.__enter__, engine.thread

    @replaces(backprop.GradientTape, "__enter__")
    def open_tape_in_run(tape: Any) -> Any:
        if thread.pass_ == "backward":
            # `tf.recompute_grad` runs its function again, and those nodes stand on their own lines.
            thread.forward = None
        elif context.executing_eagerly() and not thread.is_looking:
            if thread.has_written_weights:
                end_step(engine)
            thread.is_mid_run = True
            engine.observer.begin_step("GradientTape")
        return open_tape(tape)

    def follow(name: str) -> None:
        write = getattr(resource_variable_ops.ResourceVariable, name)

        @replaces(resource_variable_ops.ResourceVariable, name)
        def write_and_note(variable: Any, *args: Any, **kwargs: Any) -> Any:
            if thread.is_mid_run and variable._trainable:
                thread.has_written_weights = True
            return write(variable, *args, **kwargs)

    for name in ("assign", "assign_sub", "assign_add"):
        follow(name)

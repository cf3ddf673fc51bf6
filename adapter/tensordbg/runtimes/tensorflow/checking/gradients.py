"""Whether a loss is finite when its gradient is asked for, and whether that can reach the weights."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import backprop, context
from tensorflow.python.framework import ops as tf_ops
from tensorflow.python.ops import gradients_util

from tensordbg.checks import cuts
from tensordbg.checks.finding import Finding
from tensordbg.checks.harm import LOSS
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import failure_while_building
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import ops, records
from tensordbg.runtimes.tensorflow.checking import probes


def install(engine: Engine, after_gradient: Callable[[], None]) -> None:
    by_tape, by_graph, checks = backprop.GradientTape.gradient, gradients_util._GradientsHelper, engine.checks
    trail = probes.trail_of(engine)

    def check(targets: Any, sources: Any) -> None:
        if engine.thread.is_looking or engine.thread.pass_ != "forward":
            return
        losses = [each for each in tf.nest.flatten(targets) if isinstance(each, tf.Tensor)]
        for loss in losses if checks.is_on and context.executing_eagerly() else ():
            if loss._num_elements() == 1:
                trail.reaches(loss, LOSS)
        if "cut-gradient" in checks.by_node.on:
            _check_cuts(engine, losses, tf.nest.flatten(sources))

    @replaces(backprop.GradientTape, "gradient")
    def check_and_differentiate(self: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        if trail.ledger.entries or checks.by_node.is_on:
            checks.guard.call(check, target, sources)
        gradients = by_tape(self, target, sources, *args, **kwargs)
        after_gradient()
        return gradients

    @replaces(gradients_util, "_GradientsHelper")
    def check_and_differentiate_graph(ys: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
        if checks.by_node.is_on and not tf_ops.inside_function():
            checks.guard.call(check, ys, xs)
        return by_graph(ys, xs, *args, **kwargs)


def _check_cuts(engine: Engine, losses: Sequence[Any], sources: Sequence[Any]) -> None:
    variables = [getattr(each, "_value", each) for each in sources]
    handles = [
        (
            each.name.removesuffix(":0"),
            each.handle if hasattr(each, "handle") else getattr(each, "_variable", each),
        )
        for each in variables
        if isinstance(each, tf.Variable)
        or (isinstance(each, tf_ops.SymbolicTensor) and each.op.type.startswith("Var"))
    ]
    if context.executing_eagerly():
        return engine.checks.by_node.examine_eager_gradient(losses, handles)
    graph = tf_ops.get_default_graph()
    captured = {id(outer): inner for outer, inner in getattr(graph, "captures", ())}
    weights = {captured.get(id(handle), handle).ref(): name for name, handle in handles}
    # Without a gradient, the graph may never be finished, so it is looked at now.
    if found := cuts.nearest_cut([each.ref() for each in losses], weights, _maker_of):
        op = found[0].deref().op
        given = [
            (records.origin_of(engine, t.op), [*map(ops.spec_of, t.op.outputs)], t.value_index)
            for t in op.inputs
        ]
        failure = failure_while_building(engine, records.origin_of(engine, op), given)
        failure.execution.run = failure.watch.run
        notes = [cuts.REMEDY, failure.remark]
        engine.checks.report(
            Finding("cut-gradient", failure.execution, cuts.summary(op.type, found[1]), notes)
        )
    return None


def _maker_of(reference: Any) -> cuts.Maker | None:
    tensor = reference.deref()
    if not isinstance(tensor, tf_ops.SymbolicTensor):
        return None
    return cuts.Maker(tensor.op.type, tensor.dtype.base_dtype.name, [each.ref() for each in tensor.op.inputs])

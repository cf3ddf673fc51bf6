"""Keras 3 on TensorFlow: layer names, the lines that set layers up, and the optimizer's pass."""

import inspect
import sys
import threading
import weakref
from types import FrameType
from typing import Any

import keras
import numpy as np
from keras.src.ops import function, node
from keras.src.optimizers import base_optimizer
from tensorflow.python.eager import context, record
from tensorflow.python.framework import dtypes
from tensorflow.python.framework import ops as tf_ops

from tensordbg.checks.harm import GRADIENT
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import Mark
from tensordbg.engine.positions import Owner
from tensordbg.graph.site import Place
from tensordbg.runtimes.patching import mark_pass, replaces
from tensordbg.runtimes.tensorflow import gradients, interpreter
from tensordbg.runtimes.tensorflow.checking import probes
from tensordbg.runtimes.tensorflow.checking.functions import scales
from tensordbg.runtimes.tensorflow.framework import TensorFlow
from tensordbg.runtimes.tensorflow.health.objectives import UNSCALED
from tensordbg.runtimes.tensorflow.keras_framework import Keras

# By the identity of a layer, or of one call in a functional model: the user's line that made it.
_declarations: dict[int, Place] = {}


_ARRAYS = (tf_ops.EagerTensor, np.ndarray)


class _Calls(threading.local):
    depth = 0


def install(engine: Engine) -> None:
    if keras.backend.backend() != "tensorflow":
        return
    engine.frameworks.add(Keras(TensorFlow(engine)))
    mark_pass(engine, base_optimizer.BaseOptimizer, "apply", "update", lambda: gradients.end_step(engine))
    _follow_declarations(engine)
    _follow_calls(engine)
    _follow_loss_scalers(engine)
    for owner in (base_optimizer.BaseOptimizer, keras.optimizers.LossScaleOptimizer):
        _note_unscaled_losses(owner)


def _note_unscaled_losses(owner: Any) -> None:
    scale = owner.scale_loss

    @replaces(owner, "scale_loss")
    def scale_and_note(self: Any, loss: Any) -> Any:
        if (scaled := scale(self, loss)) is not loss and isinstance(
            scaled, tf_ops.EagerTensor | tf_ops.SymbolicTensor
        ):
            setattr(scaled, UNSCALED, loss)
        return scaled


def _follow_loss_scalers(engine: Engine) -> None:
    apply, trail = keras.optimizers.LossScaleOptimizer.apply, probes.trail_of(engine)
    trail.is_scaling = lambda: any(map(_is_above_one, list(scales.values())))

    @replaces(keras.optimizers.LossScaleOptimizer, "apply")
    def check_and_apply(self: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
        if self.built and trail.ledger.entries and context.executing_eagerly() and engine.checks.is_on:
            for gradient in () if _is_above_one(self.dynamic_scale.value.handle) else grads:
                engine.checks.guard.call(trail.reaches, getattr(gradient, "values", gradient), GRADIENT)
        result = apply(self, grads, *args, **kwargs)
        if isinstance(handle := getattr(self.dynamic_scale.value, "_handle", None), tf_ops.EagerTensor):
            scales[id(handle)] = handle
        return result


def _is_above_one(handle: Any) -> bool:
    return bool(interpreter.read_variable(handle, dtypes.float32.as_datatype_enum)._numpy() > 1)


def _follow_declarations(engine: Engine) -> None:
    create_layer, create_call = keras.Layer.__init__, node.Node.__init__

    def declare(thing: object, subject: object, frame: FrameType | None) -> None:
        # Past the constructors and `__call__`s of the layer itself, and Keras's wrappers of them.
        while frame and (_subject(frame) in (id(subject), id(thing)) or _is_wrapper(engine, frame)):
            frame = frame.f_back
        if frame and engine.positions.owner(frame.f_code.co_filename) is Owner.USER:
            _declarations[id(thing)] = engine.building.note_declaration(frame)
            weakref.finalize(thing, _declarations.pop, id(thing), None)

    @replaces(keras.Layer, "__init__")
    def create_and_note(layer: Any, *args: Any, **kwargs: Any) -> None:
        create_layer(layer, *args, **kwargs)
        if not isinstance(layer, keras.Model | keras.layers.InputLayer):
            engine.build_guard.call(declare, layer, layer, sys._getframe(1))

    @replaces(node.Node, "__init__")
    def wire_and_note(call: Any, *args: Any, **kwargs: Any) -> None:
        create_call(call, *args, **kwargs)
        if not call.is_input:
            engine.build_guard.call(declare, call, call.operation, sys._getframe(1))


def _subject(frame: FrameType) -> int:
    return id(frame.f_locals.get("self"))


def _is_wrapper(engine: Engine, frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    is_ops_function = module.startswith(("keras.src.ops.", "keras.src.backend.common.keras_tensor"))
    is_hidden = engine.positions.owner(frame.f_code.co_filename) is Owner.HIDDEN
    return bool(is_hidden or is_ops_function or module == "keras.src.utils.traceback_utils")


def _follow_calls(engine: Engine) -> None:
    call_layer, calls, thread = keras.Layer.__call__, _Calls(), engine.thread

    def mark_layer(frame: FrameType) -> Mark:
        layer = frame.f_locals["self"]
        # Making its weights is not the layer's result.
        return Mark(layer.name, _declarations.get(id(layer)) if layer.built else None)

    def mark_wiring(frame: FrameType) -> Mark:
        return Mark(declaration=_declarations.get(id(frame.f_locals.get("node"))))

    engine.origins.mark(inspect.unwrap(call_layer).__code__, mark_layer)
    engine.origins.mark(function.Function._run_through_graph.__code__, mark_wiring)

    @replaces(keras.Layer, "__call__")
    def call_in_run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if calls.depth or thread.is_looking or not context.executing_eagerly():
            return call_layer(self, *args, **kwargs)
        given = keras.tree.flatten(args)
        if any(isinstance(each, keras.KerasTensor) for each in given):
            return call_layer(self, *args, **kwargs)
        is_inference = not (thread.is_mid_run or record.could_possibly_record())
        shapes = tuple([tuple(each.shape) for each in given if isinstance(each, _ARRAYS)])
        engine.observer.begin_step(type(self).__name__, kwargs.get("training") is True, shapes)
        if engine.needs_eager_nodes:
            engine.note_arguments(self.call, args, kwargs)
        calls.depth, thread.is_mid_run = 1, thread.is_mid_run or is_inference
        try:
            result = call_layer(self, *args, **kwargs)
        finally:
            calls.depth, thread.is_mid_run = 0, thread.is_mid_run and not is_inference
        if is_inference:
            gradients.end_step(engine)
        return result

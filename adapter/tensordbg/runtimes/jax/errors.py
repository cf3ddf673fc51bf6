"""Finds the op that raised an error, and its inputs, from the frames that the error has left."""

import sys
from types import FrameType, TracebackType
from typing import Any

import jax
import numpy as np
from jax._src import core, traceback_util

from tensordbg.engine import naming
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Attachment, Failure, failure_while_building
from tensordbg.engine.origins import arguments_of, raising_frames
from tensordbg.graph.node import Origin
from tensordbg.runtimes.jax import aliases, calls, eager, ops, tags
from tensordbg.runtimes.patching import replaces

_UNFILTERED = "_tensordbg_traceback"
_OP_MODULES = tuple(f"jax._src.{name}" for name in ("numpy", "lax", "nn", "scipy", "random", "image", "ops"))
_PLUMBING = ("deferring_binary_op", "op", "meth", "call", "__call__", "wrapper", "wrapped")


class _Unfiltered(Attachment):
    def __init__(self, traceback: TracebackType) -> None:
        self.traceback = traceback


def install(engine: Engine) -> None:
    filter_traceback = traceback_util.filter_traceback

    @replaces(traceback_util, "filter_traceback")
    def keep_and_filter(tb: TracebackType) -> Any:
        """JAX takes its own frames out of a traceback, and they are the ones that have the inputs."""
        error = sys.exception()
        if error and error.__traceback__ is tb:
            vars(error).setdefault(_UNFILTERED, _Unfiltered(tb))
        return filter_traceback(tb)


def examine(engine: Engine, error: BaseException) -> Failure | None:
    is_about_tracing = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
    traceback = getattr(vars(error).get(_UNFILTERED), "traceback", error.__traceback__)
    if is_about_tracing or not isinstance(error, TypeError | ValueError | IndexError) or not traceback:
        return None
    instructions = raising_frames(traceback)
    frames = list(instructions)
    depth = next((n for n, frame in enumerate(frames) if calls.is_outside_jax(engine, frame)), 0)
    within = [frame for frame in frames[:depth] if frame.f_globals.get("__name__", "").startswith("jax.")]
    op = _op_name(within)
    leaves = jax.tree.leaves(list(arguments_of(within[-1]).values())) if op else []
    values = [leaf for leaf in leaves if isinstance(leaf, jax.Array | np.ndarray)]
    if not op or not values:
        return None
    capture = engine.origins.capture({frame: instructions[frame] for frame in frames[depth - 1 :]})
    unwrapped = [aliases.unwrap(value)[0] for value in values]
    if not any(map(aliases.is_staged, unwrapped)):
        watch = engine.thread.eager or engine.unwatched_eager_run()
        return Failure(watch, watch.fail(watch.begin(op, capture=capture), eager.operands(watch, unwrapped)))
    graph, repeats = engine.new_graph_number(), naming.Repeats()
    inputs = []
    for value, tracer in zip(values, unwrapped, strict=True):
        equation = getattr(tracer, "parent", None)
        made_by = tags.calls_in(equation.source_info.name_stack)[-1:] if equation else ()
        names = (name for frame in frames[depth:] for name, local in frame.f_locals.items() if local is value)
        origin = Origin((graph, next(names, "input")), "argument")
        for call in made_by:
            name = repeats.unique(naming.node_name(call.op, call.scope, "forward", None))
            origin = Origin((graph, name), call.op, call.stack)
        inputs.append((origin, [ops.spec_of_value(value)], 0))
    name = repeats.unique(naming.node_name(op, naming.function_scope(capture.stack), "forward", None))
    return failure_while_building(engine, Origin((graph, name), op, tuple(capture.stack)), inputs)


def _op_name(frames: list[FrameType]) -> str | None:
    """The primitive that failed, or else the function that was called. The frames are innermost first."""
    functions = [f.f_code.co_name for f in frames if f.f_globals["__name__"].startswith(_OP_MODULES)]
    bound = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_name == "bind")
    primitives = [each.name for each in bound if isinstance(each, core.Primitive) and each.name != "jit"]
    called = [
        name.strip("_").removeprefix("operator_") for name in reversed(functions) if name not in _PLUMBING
    ]
    return next(iter(primitives + called), None) if functions else None

"""Tags each primitive that the script calls while it is traced. Never changes what is traced."""

import gc
import inspect
import re
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from jax._src import core, source_info_util
from jax._src.interpreters import ad, partial_eval

from tensordbg.engine import naming
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import Mark, running_frames
from tensordbg.engine.positions import Owner
from tensordbg.runtimes.jax import aliases, cotangents, modules, ops, tags
from tensordbg.runtimes.patching import replaces

_BOUNDARY = Mark(is_boundary=True)
# The functions that begin a jaxpr. Some are in caches that do not say what they wrap.
_TRACES = [
    inner.__code__
    for name, outer in vars(partial_eval).items()
    if name.startswith("trace_to_jaxpr")
    for inner in (inspect.unwrap(outer), *gc.get_referents(outer))
    if inspect.isfunction(inner) and "DynamicJaxprTrace" in inner.__code__.co_names
]
BIND, TRANSPOSE = core.Primitive.bind.__code__, ad.backward_pass3.__code__
# Beneath these, JAX binds primitives of its own accord.
_MACHINERY = frozenset(map(id, [*_TRACES, BIND, TRANSPOSE, core.eval_jaxpr.__code__]))
# At every call of a layer, Flax traces each initializer for its shape, and throws that jaxpr away.
_SHAPE_CHECK = re.compile(r"<lambda> at .*flax.core.scope\.py")


def is_outside_jax(engine: Engine, frame: FrameType) -> bool:
    return engine.positions.owner(frame.f_code.co_filename) is not Owner.HIDDEN


def install(engine: Engine) -> None:
    bind, transpose = core.Primitive.bind, ad.backward_pass3
    guard, thread, context = engine.build_guard, engine.thread, core.trace_ctx
    for code in _TRACES:
        engine.origins.mark(code, lambda frame: _BOUNDARY)

    @replaces(core.Primitive, "bind")
    def bind_tagged(self: Any, *args: Any, **params: Any) -> Any:
        # As `is_staging`, without a call: pydevd traces each one, and eager code comes here for every op.
        trace = context.trace
        while trace is not None and type(trace) is not partial_eval.DynamicJaxprTrace:
            trace = getattr(trace, "parent_trace", None)
        traced = trace and getattr(trace.frame.debug_info, "func_src_info", None)
        if traced and not engine.is_armed and _SHAPE_CHECK.match(traced):
            return bind(self, *args, **params)
        is_watched = engine.sees_eager_ops and context.trace is not core.eval_trace
        is_plain = not (trace or is_watched) or thread.is_looking
        call = None if is_plain else guard.call(_new_call, engine, self, params)
        if call is None:
            return bind(self, *args, **params)
        with tags.tagged(call):
            results = bind(self, *args, **params)
        guard.call(_note_results, engine, call, results if self.multiple_results else [results])
        return results

    @replaces(ad, "backward_pass3")
    def transpose_tagged(*args: Any, **kwargs: Any) -> Any:
        stack = guard.call(lambda: tuple(engine.origins.capture().stack)) if aliases.is_staging() else None
        with tags.tagged(tags.Backward(stack or ())):
            return transpose(*args, **kwargs)

    def after_frames_return(owner: Any, name: str) -> None:
        original = getattr(owner, name)

        @replaces(owner, name)
        def close_frames_first(*args: Any, **kwargs: Any) -> Any:
            if engine.origins.moments.holds_frames:
                guard.call(engine.origins.end_trace)
            return original(*args, **kwargs)

    # What the function's last statement assigned has to be marked before its jaxpr is transformed.
    after_frames_return(partial_eval.JaxprStackFrame, "to_jaxpr")
    after_frames_return(core, "maybe_find_leaked_tracers")


def _new_call(engine: Engine, primitive: Any, params: dict[str, Any]) -> tags.Call | None:
    is_staged = aliases.is_staging()
    for frame in running_frames(sys._getframe()):
        if id(frame.f_code) in _MACHINERY:
            return None
        if is_outside_jax(engine, frame):
            break
    names, call = source_info_util.current_name_stack(), tags.Call(primitive, ops.op_name(primitive, params))
    call.around = tags.calls_in(names)
    if tags.backward_in(names):
        call.pass_ = "backward"
    elif modules.is_in_optimizer():
        call.pass_ = "update"
    if primitive.name == "jit":
        call.result_count = len(params["jaxpr"].out_avals)
    if is_staged:
        call.stack = tuple(engine.origins.capture().stack)
        call.scope = modules.module_path() or naming.function_scope(call.stack)
    return call


def _note_results(engine: Engine, call: tags.Call, returned: Iterable[Any]) -> None:
    results = list(returned)
    if any(type(aliases.unwrap(result)[0]) is partial_eval.JaxprTracer for result in results):
        # A tangent in a custom derivative. It runs only transposed.
        call.pass_ = "backward"
    if len(results) == 1:
        cotangents.note_tangent(call, results[0])
    symbols = [symbol for result in results if (symbol := aliases.symbol_of(result, result_of=call))]
    if symbols or not results:
        engine.building.note_graph_code(call.stack, [symbol.node for symbol in symbols])

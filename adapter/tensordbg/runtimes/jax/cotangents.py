"""Finds the gradient of each call's result: the cotangent that transposing gives its tangent."""

import sys
from typing import Any

from jax._src import core
from jax._src.interpreters import ad, batching, partial_eval

from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import running_frames
from tensordbg.runtimes.jax import aliases, tags
from tensordbg.runtimes.patching import replaces

_TRANSPOSE = ad.backward_pass3.__code__


def note_tangent(call: tags.Call, result: Any) -> None:
    while type(result) is batching.BatchTracer:
        result = result.val
    tangent: Any = result.tangent if type(result) is ad.LinearizeTracer else None
    equation = tangent.parent if type(tangent) is partial_eval.DynamicJaxprTracer else None
    # `x + 1` hands on the tangent of `x`, whose gradient has more in it.
    if equation and len(equation.outvars) == 1 and call in tags.calls_in(equation.source_info.name_stack):
        call.tangent = tangent.val


def install(engine: Engine) -> None:
    freeze = ad.ValAccum.freeze

    @replaces(ad.ValAccum, "freeze")
    def freeze_and_note(self: Any) -> Any:
        cotangent = freeze(self)
        if engine.needs_eager_nodes or (core.trace_ctx.trace is not core.eval_trace and aliases.is_staging()):
            engine.build_guard.call(_note_cotangent, cotangent)
        return cotangent


def _note_cotangent(cotangent: Any) -> None:
    # Above us are the guard and the hook. Before Python 3.12, a comprehension has a frame too.
    callers = (frame for frame in running_frames(sys._getframe(3)) if frame.f_code.co_name != "<listcomp>")
    frame = next(callers)
    if frame.f_code is not _TRANSPOSE or type(cotangent) is ad.Zero:
        return
    equation = frame.f_locals["eqn"]
    for call in tags.calls_in(equation.source_info.name_stack):
        if call.tangent is not None and call.tangent in equation.outvars:
            symbol = aliases.symbol_of(cotangent)
            call.gradients.append(symbol or aliases.unwrap(cotangent)[0])

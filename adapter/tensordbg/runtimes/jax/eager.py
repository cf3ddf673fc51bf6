"""Eager ops as nodes: each is one call of a small jitted function. And where eager runs end."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import core, pjit, source_info_util
from jax._src.interpreters import ad

from tensordbg.engine.eager import Attempt, EagerWatch
from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Guard
from tensordbg.engine.origins import running_frames
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Origin, Pass
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.jax import aliases, modules, ops, tags
from tensordbg.runtimes.jax.checking import lookups
from tensordbg.runtimes.patching import replaces

_CALLING_FUNCTION = core.EvalTrace.process_custom_jvp_call.__code__


def call_as_node(
    engine: Engine, guard: Guard, params: dict[str, Any], arguments: Sequence[Any], native: Callable[[], Any]
) -> Any:
    # A derivative leaves such calls behind, when all that it needs of them is their inputs.
    if not (params["jaxpr"].out_avals or params["jaxpr"].effects):
        return native()
    begun = engine.host.untraced(guard.call, _begin, engine, params)
    if begun and begun[0].run.is_profiled:
        is_repeatable = all(map(ops.is_repeatable, params["jaxpr"].eqns)) and not any(
            params["donated_invars"]
        )
        results = timed(begun[0], native, is_repeatable)
    else:
        results = begun[0].execute(begun[1].node, native, jax.block_until_ready) if begun else native()
    if begun:
        engine.host.untraced(guard.call, _finish, *begun, arguments, results)
    return results


def timed(watch: Watch, compute: Callable[[], list[Any]], is_repeatable: bool) -> list[Any]:
    """A first call compiles, which is not the node's time."""
    if is_repeatable:
        jax.block_until_ready(compute())
    return watch.timed(compute, jax.block_until_ready)


def _scope() -> str:
    return "/".join(tags.scopes_in(source_info_util.current_name_stack())) or modules.module_path()


def operands(watch: EagerWatch, values: Sequence[Any]) -> list[Tensor]:
    return [watch.tensor(f"input {n}", ops.spec_of_value(value), value) for n, value in enumerate(values)]


def _begin(engine: Engine, params: dict[str, Any]) -> tuple[EagerWatch, Attempt, int | None]:
    names, equations = source_info_util.current_name_stack(), params["jaxpr"].eqns
    watch, path, op = engine.eager_run(), tags.calls_in(names), ops.op_name(pjit.jit_p, params)
    call = path[-1] if path else None
    # Under `grad`, one jitted function gives both the result and what its derivative will need.
    count = call.result_count if call and path not in watch.notes else None
    pass_, forward = _classify(watch, names, path)
    capture, traced = watch.capture(), tags.stack_of(path)
    if traced and pass_ != "backward":
        # JAX is evaluating a jaxpr here and now, as it does for `remat`.
        inner = aliases.enter_evaluated(watch, traced) if watch.keeps_values else traced
        capture.stack[:0], capture.graph_depth = inner, len(traced)
    with engine.in_pass(pass_, forward):
        op = call.op if call and count and pass_ != "backward" else op
        attempt = watch.begin(op, capture=capture, scope=_scope() or (call.scope if call else ""))
    attempt.node.attributes = lambda: ops.attributes(equations[-1].params) if len(equations) == 1 else {}
    attempt.node.lookups = lookups.of_jitted(params)
    if call and pass_ != "backward":
        # The result of a custom derivative's forward function is that of the call around it.
        for each in (call, *call.around):
            each.origin = attempt.node.origin
        # `vmap` may move an axis first.
        if op == call.op or not tags.has_transform(names, "vmap"):
            if earlier := watch.notes.get(path):
                # It was only a step on the way to the call's result.
                earlier.gradients = {}
            watch.notes[path] = attempt.node.origin
            attempt.node.origin.gradients = {} if traced else {0: call.gradients}
    return watch, attempt, count if pass_ != "backward" else None


def _classify(watch: EagerWatch, names: Any, path: tuple[tags.Call, ...]) -> tuple[Pass, Origin | None]:
    if tags.backward_in(names):
        path = (path and path[-1].forward) or path
        return "backward", watch.notes.get(path) or (path[-1].origin if path else None)
    # What a call runs after its result is for its derivative.
    if path in watch.notes and tags.has_transform(names, "jvp") and not _is_in_function_of(path[-1]):
        return "backward", watch.notes[path]
    return "update" if modules.is_in_optimizer() else "forward", None


def _is_in_function_of(call: tags.Call) -> bool:
    """A custom derivative's rule calls the function itself, which may be many ops, as `softmax` is."""
    return call.primitive.name == "custom_jvp_call" and any(
        frame.f_code is _CALLING_FUNCTION
        and frame.f_locals["fun"].debug_info.func_name.strip("_<>") == call.op
        for frame in running_frames(sys._getframe())
    )


def _finish(
    watch: EagerWatch, attempt: Attempt, count: int | None, arguments: Sequence[Any], results: Sequence[Any]
) -> None:
    written = [ops.variable_of(arguments[0])] if attempt.node.op in ops.WRITES else []
    with watch.engine.looking():
        values = [arguments[0][...]] if written else results[:count]
    outputs = [Tensor("", ops.spec_of_value(value), value, is_fixed=bool(written)) for value in values]
    watch.finish(attempt, operands(watch, arguments), outputs, written)


def is_outermost(engine: Engine) -> bool:
    return bool(core.trace_state_clean()) and not engine.thread.is_looking


def install(engine: Engine) -> None:
    linearize, thread = ad.linearize, engine.thread

    @replaces(ad, "linearize")
    def linearize_in_run(*args: Any, **kwargs: Any) -> Any:
        """Without an optimizer, a step is a gradient and what follows it; the next gradient ends it."""
        if is_outermost(engine) and not tags.calls_in(source_info_util.current_name_stack()):
            if thread.is_mid_run:
                engine.end_eager_run()
            thread.is_mid_run = True
            engine.observer.begin_step("grad")
        return linearize(*args, **kwargs)

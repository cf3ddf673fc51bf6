"""Which variable of which jaxpr holds each value that the script has seen as a tracer.

`grad` and `vmap` trace the jaxprs of `scan`, `cond` and `jit` again, with new variables. A mark follows
its value into each new jaxpr, and notes the axes that it gains on the way.
"""

import contextlib
import itertools
import sys
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from jax._src import core, source_info_util
from jax._src.interpreters import ad, batching, partial_eval, remat

from tensordbg.engine.eager import EagerWatch
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import running_frames
from tensordbg.graph.node import Symbol
from tensordbg.graph.site import NodeKey, Place
from tensordbg.runtimes.jax import ops, tags
from tensordbg.runtimes.patching import replaces
from tensordbg.tensors.view import mapped_remark

# No graph of nodes has this number.
_SYMBOLS = -2
_EVALUATE = core.eval_jaxpr.__code__


@dataclass(frozen=True, slots=True)
class Alias:
    key: NodeKey
    # Of each `vmap`, outermost first.
    axes: tuple[int, ...]
    # The calls by which its jaxpr was inlined into the one that it is in now.
    through: tuple[tags.Call, ...] = ()
    result_of: tags.Call | None = None
    is_carried: bool = False


class _Marks:
    def __init__(self) -> None:
        self.by_variable: dict[Any, list[Alias]] = {}
        # Partial evaluation gives its tracers their variables only when it ends.
        self.pending: dict[int, tuple[Any, list[Alias]]] = {}
        self._sweep_at = 10_000

    def of(self, tracer: Any) -> list[Alias]:
        if type(tracer) is partial_eval.JaxprTracer:
            key = id(tracer)
            watcher = weakref.ref(tracer, lambda _: self.pending.pop(key, None))
            return self.pending.setdefault(key, (watcher, []))[1]
        if len(self.by_variable) > self._sweep_at:
            self._sweep()
        return self.by_variable.setdefault(tracer.val, [])

    def _sweep(self) -> None:
        """A variable takes no weak reference, so this counts who else holds each."""
        probe = object()
        self.by_variable[probe] = []
        del probe
        counts = {id(variable): sys.getrefcount(variable) for variable in list(self.by_variable)}
        unused = min(counts.values())
        for variable in [each for each in list(self.by_variable) if counts.get(id(each)) == unused]:
            del self.by_variable[variable]
        self._sweep_at = max(self._sweep_at, 2 * len(self.by_variable))


_marks = _Marks()
_numbers = itertools.count()


def unwrap(value: Any) -> tuple[Any, tuple[int, ...]]:
    """An array, or a tracer of a jaxpr that is being built; and the axes that `vmap` has hidden."""
    axes: tuple[int, ...] = ()
    while isinstance(value, core.Tracer):
        kind = type(value)
        if kind is batching.BatchTracer:
            value, axes = value.val, axes if value.batch_dim is None else (value.batch_dim, *axes)
        elif kind in (ad.LinearizeTracer, ad.JVPTracer):
            value = value.primal
        elif kind is remat.RematTracer:
            value = value.val
        elif kind is partial_eval.JaxprTracer and value.is_known():
            value = value.pval.get_known()
        elif kind is partial_eval.DynamicJaxprTracer and isinstance(value.val, core.Literal):
            value = value.val.val
        else:
            break
    return value, axes


def is_staged(unwrapped: object) -> bool:
    return type(unwrapped) in (partial_eval.DynamicJaxprTracer, partial_eval.JaxprTracer)


def is_staging() -> bool:
    """Whether a primitive that is called now becomes an equation."""
    trace = core.trace_ctx.trace
    while trace is not None and type(trace) is not partial_eval.DynamicJaxprTrace:
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


def symbol_of(value: Any, result_of: tags.Call | None = None) -> Symbol | None:
    tracer, axes = unwrap(value)
    if not is_staged(tracer):
        return None
    marks = _marks.of(tracer)
    own = next((each for each in marks if each.axes == axes and not each.is_carried), None)
    if own is None or result_of:
        own = Alias(own.key if own else (_SYMBOLS, f"value {next(_numbers)}"), axes, result_of=result_of)
        marks.append(own)
    return Symbol(own.key, 0, ops.spec_of(value.aval))


def marked(jaxpr: Any) -> dict[Any, list[Alias]]:
    results = (variable for equation in jaxpr.eqns for variable in equation.outvars)
    known = _marks.by_variable
    return {each: known[each] for each in (*jaxpr.constvars, *jaxpr.invars, *results) if each in known}


def install(engine: Engine) -> None:
    evaluate, to_jaxpr, guard = core.eval_jaxpr, partial_eval.tracers_to_jaxpr, engine.build_guard
    inline = partial_eval.inline_jaxpr_into_trace

    @replaces(core, "eval_jaxpr")
    def evaluate_and_carry(jaxpr: Any, consts: Any, *args: Any, **kwargs: Any) -> Any:
        found = guard.call(marked, jaxpr) if _marks.by_variable else None
        if not found:
            return evaluate(jaxpr, consts, *args, **kwargs)
        count, is_eager = (
            len(jaxpr.outvars),
            engine.is_armed and not engine.thread.is_looking and not is_staging(),
        )
        with contextlib.ExitStack() as stack:
            if is_eager and guard.call(_has_line_breakpoint, engine, jaxpr):
                stack.enter_context(engine.in_graph())
            watch = engine.eager_run() if is_eager and engine.needs_eager_nodes else None
            stack.enter_context(watch.in_call() if watch else contextlib.nullcontext())
            results = evaluate(_also_returning(jaxpr, found), consts, *args, **kwargs)
            if watch:
                guard.call(_name, watch, dict(zip(found, results[count:], strict=True)))
        guard.call(_carry, list(found.values()), results[count:])
        return results[:count]

    @replaces(partial_eval, "inline_jaxpr_into_trace")
    def inline_and_carry(trace: Any, src: Any, jaxpr: Any, *args: Any) -> Any:
        found, count = guard.call(marked, jaxpr), len(jaxpr.outvars)
        results = inline(trace, src, _also_returning(jaxpr, found) if found else jaxpr, *args)
        if found:
            guard.call(_carry, list(found.values()), results[count:])
        return results[:count]

    @replaces(partial_eval, "tracers_to_jaxpr")
    def to_jaxpr_and_carry(in_tracers: Any, *args: Any, **kwargs: Any) -> Any:
        built = to_jaxpr(in_tracers, *args, **kwargs)
        if _marks.pending:
            guard.call(_settle, in_tracers, built[0])
        return built


def _also_returning(jaxpr: Any, variables: Iterable[Any]) -> Any:
    """Asking for more results adds nothing to the jaxpr that is being built."""
    return jaxpr.replace(
        outvars=[*jaxpr.outvars, *variables], debug_info=jaxpr.debug_info.with_unknown_names()
    )


def _has_line_breakpoint(engine: Engine, jaxpr: Any) -> bool:
    stacks = (tags.stack_of(tags.calls_in(each.source_info.name_stack)) for each in jaxpr.eqns)
    return any(point.place_in(stack) for stack in stacks for point in engine.armed.by_line)


def enter_evaluated(watch: EagerWatch, stack: tuple[Place, ...]) -> tuple[Place, ...]:
    """Gives the run the values so far of the jaxpr that JAX is evaluating. Returns the equation's stack."""
    frames = (frame.f_locals for frame in running_frames(sys._getframe()) if frame.f_code is _EVALUATE)
    names = next(
        (each for each in frames if any(v in _marks.by_variable for v in each["jaxpr"].outvars)), None
    )
    if names is None:
        return stack
    _name(watch, names["env"])
    if not any(type(value) is partial_eval.JaxprTracer for value in names["env"].values()):
        return stack
    results = {alias.key for each in names["eqn"].outvars for alias in _marks.by_variable.get(each, ())}
    return tags.without_hoisted(stack, lambda key: key not in results)


def _name(watch: EagerWatch, values: dict[Any, Any]) -> None:
    for variable, wrapped in values.items():
        value, axes = unwrap(wrapped)
        for alias in _marks.by_variable.get(variable, ()) if not isinstance(value, core.Tracer) else ():
            tensor = watch.tensor("", ops.spec_of_value(value), value)
            watch.activation.aliases[alias.key] = (tensor, mapped_remark(axes + alias.axes))


def _carry(marks: list[list[Alias]], values: list[Any]) -> None:
    through = tags.calls_in(source_info_util.current_name_stack())
    for old, value in zip(marks, values, strict=True):
        tracer, axes = unwrap(value)
        if is_staged(tracer):
            _marks.of(tracer).extend(
                [
                    replace(each, axes=axes + each.axes, through=through + each.through, is_carried=True)
                    for each in old
                ]
            )


def _settle(in_tracers: Any, jaxpr: Any) -> None:
    variables = dict(zip(map(id, reversed(in_tracers)), reversed(jaxpr.invars), strict=False))
    equations = {id(equation.source_info): equation for equation in jaxpr.eqns}
    for key, (watcher, marks) in list(_marks.pending.items()):
        tracer = watcher()
        recipe: Any = getattr(tracer, "recipe", None)
        if type(recipe) is partial_eval.JaxprEqnRecipe and (
            equation := equations.get(id(recipe.source_info))
        ):
            slot = next(n for n, each in enumerate(recipe.out_tracer_refs) if each() is tracer)
            variables[key] = equation.outvars[slot]
        if key in variables:
            _marks.by_variable.setdefault(variables[key], []).extend(marks)

"""Sees each call of anything jitted, which includes every eager op.

A call that JAX has seen before takes a path in C++ that passes by all Python. That path is closed to a
function for as long as its nodes are wanted. Runs that take it are counted just after they start.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from jax._src import api, core, pjit, stages, tree_util
from jax._src.lib import _jax

from tensordbg.engine.engine import Engine
from tensordbg.graph.site import Role
from tensordbg.runtimes.jax import eager, health, ops, programs
from tensordbg.runtimes.jax.checking.calls import Inspector
from tensordbg.runtimes.jax.checking.donations import NO_COPIES
from tensordbg.runtimes.jax.functions import Function
from tensordbg.runtimes.patching import replaces

Params = dict[str, Any]
_PARAMS = "_tensordbg_params"


class _Thread(threading.local):
    is_in_call = False


class _Dispatcher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.thread = _Thread()
        self.inspector = Inspector(engine, self._function)
        self.guard = engine.guard("stepping through jax.jit")
        # By the identity of each jaxpr that has been called.
        self.are_runs: dict[int, bool] = {}
        self._numbers: dict[int, int] = {}
        self._functions: weakref.WeakKeyDictionary[Any, Function] = weakref.WeakKeyDictionary()

    def is_run(self, params: Params) -> bool:
        """Not for the functions of `jnp`, nor for a library's small helpers, which ask to be inlined."""
        jaxpr = params["jaxpr"]
        known = self.are_runs.get(id(jaxpr))
        if known is None:
            self._numbers[id(jaxpr)] = self._engine.new_graph_number()
            for table in (self.are_runs, self._numbers):
                weakref.finalize(jaxpr, table.pop, id(jaxpr), None)
            known = self.are_runs[id(jaxpr)] = any(
                not ops.is_inlined(params) or any(place.role is Role.USER for place in call.stack)
                for call in programs.calls_within(jaxpr)
            )
        return known

    def call(self, params: Params, arguments: Sequence[Any], native: Callable[[], Any]) -> tuple[Any, bool]:
        """The results, and whether such a call has to be seen the next time too."""
        engine = self._engine
        if engine.thread.is_looking or self.thread.is_in_call:
            # A call by a watch must not open the fast path for the script's.
            return native(), engine.is_armed or engine.sees_eager_ops
        checks, is_run = engine.checks, bool(self.guard.call(self.is_run, params))
        donated, keep = params["donated_invars"], self.inspector.donations.before_call
        copies = checks.guard.call(keep, donated, arguments) if checks.is_on and any(donated) else None
        self.thread.is_in_call = True
        try:
            if is_run:
                results, is_wanted_again = self._call_as_run(params, arguments, native)
            elif is_wanted_again := engine.sees_eager_ops:
                results = eager.call_as_node(engine, self.guard, params, arguments, native)
            else:
                results = native()
            if checks.is_on:
                checks.guard.call(
                    self.inspector.after_call, params, arguments, copies or NO_COPIES, results, is_run
                )
            return results, is_wanted_again
        finally:
            self.thread.is_in_call = False

    def observe(self, name: str, jaxpr: Any) -> None:
        observer = self._engine.observer
        if observer.is_new_graph(name, self._numbers.get(id(jaxpr))) and jaxpr is not None:
            self._engine.host.untraced(observer.guard.call, self._add_to_index, name, jaxpr)

    def _add_to_index(self, name: str, jaxpr: Any) -> None:
        # Not kept, for that would keep the jaxpr's constants.
        function = self._functions.get(jaxpr) or Function(self._engine, name, jaxpr)
        self._engine.observer.add_graph(function.outermost)

    def _call_as_run(
        self, params: Params, arguments: Sequence[Any], native: Callable[[], Any]
    ) -> tuple[Any, bool]:
        engine = self._engine
        number = engine.start_run(False, lambda: (params["name"], self._function(params).details(arguments)))
        self.observe(params["name"], params["jaxpr"])
        is_training = engine.health.is_on and health.steps_of(engine).before_call(params, arguments, number)
        function = self.guard.call(self._function_to_step, params, arguments) if engine.is_armed else None
        watch = self.guard.call(function.watch, number, arguments) if function else None
        if function is None or watch is None:
            results = native()
        else:
            stepped = function.run(watch, arguments, params)
            # Before the compiled function, to which the arguments may be donated.
            has_stopped = engine.show_run(watch)
            results = native() if stepped is None else stepped
            if not has_stopped:
                engine.end_step(watch)
            watch.retention.release()
        if engine.needs_eager_nodes:
            given, returned = ([(ops.spec_of_value(v), v) for v in each] for each in (arguments, results))
            self.guard.call(engine.report_call, number, params["name"], params["name"], given, returned)
        is_awaited = engine.is_armed and bool(self.guard.call(self._is_awaited, params))
        return results, function is not None or engine.needs_eager_nodes or is_training or is_awaited

    def _is_awaited(self, params: Params) -> bool:
        targets = self._function(params).program.targets.values()
        return any(self._engine.gears.is_awake(point) for each in targets for point, _ in each)

    def _function_to_step(self, params: Params, arguments: Sequence[Any]) -> Function | None:
        function = self._function(params)
        return function if function.needs_nodes(arguments) else None

    def _function(self, params: Params) -> Function:
        jaxpr = params["jaxpr"]
        return self._functions.get(jaxpr) or self._functions.setdefault(
            jaxpr, Function(self._engine, params["name"], jaxpr)
        )


def install(engine: Engine) -> None:
    dispatcher, checks = _Dispatcher(engine), engine.checks
    run_python, run_bound = pjit._run_python_pjit, pjit.jit_p.impl
    # By the identity of each function whose calls are runs: its name, and its jaxpr if it has just one.
    counted: dict[int, tuple[str, Callable[[], Any]]] = {}
    # JAX remembers that a function had nothing for the fast path, until its cache is cleared.
    kept_slow: set[int] = set()

    @replaces(pjit, "_run_python_pjit")
    def run_called(p: Any, args_flat: Any, fun: Any, args: Any, kwargs: Any) -> Any:
        jaxpr = p.params["jaxpr"]
        # JAX lowers types of the script's own, and then calls the function again as a primitive.
        has_own_types = jaxpr.is_high and any(aval.is_high for aval in (*jaxpr.in_avals, *jaxpr.out_avals))
        if has_own_types or not core.trace_state_clean():
            return run_python(p, args_flat, fun, args, kwargs)
        if id(fun) not in counted and dispatcher.guard.call(dispatcher.is_run, p.params):
            counted[id(fun)] = (p.params["name"], weakref.ref(jaxpr))
            weakref.finalize(fun, counted.pop, id(fun), None)
        elif id(fun) in counted and counted[id(fun)][1]() is not jaxpr:
            counted[id(fun)] = (p.params["name"], type(None))
        outcomes = []

        def native() -> Any:
            outcomes.append(run_python(p, args_flat, fun, args, kwargs))
            return outcomes[0][1]

        flat, is_wanted_again = dispatcher.call(p.params, args_flat, native)
        if checks.is_on and id(fun) in counted and any(p.params["donated_invars"]):
            is_wanted_again |= not checks.guard.call(dispatcher.inspector.donations.after_call, fun, flat)
        if outcomes and not is_wanted_again:
            if id(fun) in kept_slow:
                kept_slow.clear()
                _jax.PjitFunctionCache.clear_all()
            return outcomes[0]
        kept_slow.add(id(fun))
        # With no executable, JAX has nothing to put on the fast path.
        return (
            tree_util.tree_unflatten(p.out_tree, flat),
            flat,
            p.out_tree,
            args_flat,
            jaxpr,
            None,
            None,
            [],
        )

    def run_as_primitive(*args: Any, **params: Any) -> Any:
        is_seen = engine.sees_eager_ops or checks.is_on
        if not is_seen and dispatcher.are_runs.get(id(params["jaxpr"])) is False:
            return run_bound(*args, **params)
        return dispatcher.call(params, args, functools.partial(run_bound, *args, **params))[0]

    def after_fast_call(function: Any, args: Any, kwargs: Any, output: Any) -> None:
        if engine.thread.is_looking:
            return
        if known := counted.get(id(function.__dict__.get("_fun"))):
            engine.start_run()
            dispatcher.observe(known[0], known[1]())
            if engine.health.is_on and health.steps_of(engine).wants(known[0]):
                _jax.PjitFunctionCache.clear_all()
        if checks.is_on and not dispatcher.thread.is_in_call:
            checks.guard.call(
                dispatcher.inspector.after_fast_call, function, args, kwargs, output, bool(known)
            )

    def close_fast_paths() -> None:
        if engine.is_armed or engine.sees_eager_ops or engine.health.is_on:
            _jax.PjitFunctionCache.clear_all()

    pjit.jit_p.def_impl(run_as_primitive)
    api._post_hook_state = _PostHook(api._post_hook_state, after_fast_call)
    engine.on_rearm.append(close_fast_paths)
    _follow_ahead_of_time(dispatcher)


class _PostHook:
    """JAX has one hook after each call on the fast path, which `jax_debug_nans` sets and clears."""

    def __init__(self, setting: Any, ours: Callable[..., None]) -> None:
        self._setting = setting
        self._ours = ours
        self.set_global(setting.value)

    def set_global(self, theirs: Callable[..., None] | None) -> None:
        self._setting.set_global(self._with(theirs))

    def set_local(self, theirs: Callable[..., None] | None) -> None:
        self._setting.set_local(self._with(theirs))

    def _with(self, theirs: Callable[..., None] | None) -> Callable[..., None]:
        def both(*args: Any) -> None:
            self._ours(*args)
            if theirs:
                theirs(*args)

        return both if theirs else self._ours


def _follow_ahead_of_time(dispatcher: _Dispatcher) -> None:
    """`.lower().compile()` gives an executable, which has no jaxpr unless we hand that on."""
    lower, compile_, call = stages.Traced.lower, stages.Lowered.compile, stages.Compiled.__call__

    @replaces(stages.Traced, "lower")
    def lower_and_note(self: Any, *args: Any, **kwargs: Any) -> Any:
        lowered = lower(self, *args, **kwargs)
        if not (self._consts or self.jaxpr.is_high):
            setattr(lowered, _PARAMS, self._params)
        return lowered

    @replaces(stages.Lowered, "compile")
    def compile_and_note(self: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = compile_(self, *args, **kwargs)
        setattr(compiled, _PARAMS, getattr(self, _PARAMS, None))
        return compiled

    @replaces(stages.Compiled, "__call__")
    def call_as_run(self: Any, *args: Any, **kwargs: Any) -> Any:
        params, (flat, structure) = getattr(self, _PARAMS, None), tree_util.tree_flatten((args, kwargs))
        if not params or structure != self.in_tree or not core.trace_state_clean():
            return call(self, *args, **kwargs)
        results, _ = dispatcher.call(
            params, flat, lambda: self.out_tree.flatten_up_to(call(self, *args, **kwargs))
        )
        return tree_util.tree_unflatten(self.out_tree, results)

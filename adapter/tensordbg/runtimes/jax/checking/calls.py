"""Looks at what each call of anything jitted has given, which includes every eager op."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import array, core, pjit, source_info_util
from jax._src.interpreters import ad

from tensordbg.checks.harm import Harm
from tensordbg.engine.checking.glances import Forward
from tensordbg.engine.checking.ledger import Ledger
from tensordbg.engine.checking.scribe import Op
from tensordbg.engine.checking.trail import Call, Slot, Trail
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import running_frames
from tensordbg.runtimes.jax import aliases, calls, modules, ops, tags
from tensordbg.runtimes.jax.checking import replay
from tensordbg.runtimes.jax.checking.donations import NO_COPIES, Copies, Donations, copies_of, is_all_on_host
from tensordbg.runtimes.jax.functions import Function
from tensordbg.tensors.statistics import may_be_nonfinite

Params = dict[str, Any]
_ARRAY = array.ArrayImpl


@jax.jit  # type: ignore[untyped-decorator]
def _are_finite(values: list[Any]) -> Any:
    return jnp.stack([jnp.isfinite(each).all() for each in values])


@functools.cache
def trail_of(engine: Engine) -> Trail:
    return Trail(engine, Ledger(ops.spec_of_value, lambda value: copies_of([value])[0]))


class Inspector:
    def __init__(self, engine: Engine, function_of: Callable[[Params], Function]) -> None:
        self._engine = engine
        self._function_of = function_of
        self._trail = trail_of(engine)
        self._callbacks = replay.CallbackLog(engine)
        self.donations = Donations(engine)
        self._is_inexact: dict[object, bool] = {}

    def bad_among(self, results: Sequence[Any]) -> list[int]:
        """Their positions."""
        known, chosen, is_on_host = self._is_inexact, [], is_all_on_host()
        for position, value in enumerate(results):
            if type(value) is _ARRAY:
                if (is_inexact := known.get(dtype := value.dtype)) is None:
                    is_inexact = known[dtype] = bool(jnp.issubdtype(dtype, jnp.inexact))
                if is_inexact and not (
                    is_on_host and dtype.kind == "f" and not may_be_nonfinite(np.asarray(value))
                ):
                    chosen.append(position)
        if not chosen:
            return []
        with self._engine.frameworks.inspecting():
            if is_on_host and all(results[n].dtype.kind == "f" for n in chosen):
                return [n for n in chosen if not np.isfinite(np.asarray(results[n])).all()]
            are_finite = np.asarray(_are_finite([results[n] for n in chosen]).addressable_data(0))
        return [n for n, is_finite in zip(chosen, are_finite, strict=True) if not is_finite]

    def after_fast_call(self, function: Any, args: Any, kwargs: Any, output: Any, is_run: bool) -> None:
        results, donations = [output] if type(output) is _ARRAY else jax.tree.leaves(output), self.donations
        copies = donations.after_fast_call(function, (args, kwargs), results) if is_run else NO_COPIES
        if bad := self.bad_among(results):
            # From JAX's cache of traces.
            found, arguments = pjit._infer_params(function._fun, function._jit_info, args, kwargs)
            self._report(found.params, arguments, copies, results, bad, is_run)
        self._callbacks.entries.clear()

    def after_call(
        self,
        params: Params,
        arguments: Sequence[Any],
        copies: Copies,
        results: Sequence[Any],
        is_run: bool,
    ) -> None:
        if bad := self.bad_among(results):
            self._report(params, arguments, copies, results, bad, is_run)
        self._callbacks.entries.clear()

    def _report(
        self,
        params: Params,
        arguments: Sequence[Any],
        copies: Copies,
        results: Sequence[Any],
        bad: list[int],
        is_run: bool,
    ) -> None:
        with self._engine.looking():
            kept = copies.in_place_of(arguments)
        inputs = [Slot("", copy, given) for given, copy in zip(arguments, kept, strict=True)]
        inputs = [Slot("", each.value) if each.value is each.holder else each for each in inputs]
        bound = self._bound_by_script()
        if not is_run:
            op = self._describe(params, inputs, bound)
            self._trail.record(op, inputs, [Slot("", each) for each in results])
            return
        # Under a transformation, it also gives what its derivative needs.
        harm = None if bound else Harm("result", f"what {params['name']} returns")
        function, number = self._function_of(params), self._engine.last_run
        repeat = functools.partial(
            replay.replay, self._engine, function, number, list(self._callbacks.entries)
        )
        outputs = [Slot("", results[n], harm=harm, position=n) for n in bad]
        self._trail.after_call(Call(params["name"], number, function, repeat), inputs, outputs)

    def _bound_by_script(self) -> dict[str, Any] | None:
        """The names of the outermost `bind` that is under way, up to the script's code or a transposition."""
        found = None
        for frame in running_frames(sys._getframe()):
            if calls.is_outside_jax(self._engine, frame):
                break
            if frame.f_code is calls.TRANSPOSE:
                return frame.f_locals
            found = frame.f_locals if frame.f_code is calls.BIND else found
        return found

    def _describe(self, params: Params, inputs: list[Slot], bound: dict[str, Any] | None) -> Op:
        names, jaxpr = source_info_util.current_name_stack(), params["jaxpr"]
        op, is_repeatable = ops.op_name(pjit.jit_p, params), all(map(ops.is_repeatable, jaxpr.eqns))
        scope = "/".join(tags.scopes_in(names)) or modules.module_path()
        compute = (
            (lambda values: core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *values)) if is_repeatable else None
        )
        if tags.backward_in(names):
            return Op(op, "backward", scope, forward=self._forward(inputs, bound), compute=compute)
        primitive, count = bound and bound.get("self"), None
        if bound and primitive and any(type(each) in _DIFFERENTIATED for each in bound["args"]):
            if primitive is pjit.jit_p:
                count = len(bound["params"]["jaxpr"].out_avals)
            elif primitive.name not in (op, *ops.CALLS):
                # A derivative's rule computes its factors on the forward line.
                given = [self._trail.operand(Slot("", aliases.unwrap(each)[0])) for each in bound["args"]]
                forward = Forward(primitive.name, self._trail.glance(), scope, given)
                return Op(op, "backward", scope, forward=forward, compute=compute)
        pass_ = "update" if modules.is_in_optimizer() else "forward"
        return Op(op, pass_, scope, compute=compute, result_count=count)  # type: ignore[arg-type]

    def _forward(self, inputs: list[Slot], transposing: dict[str, Any] | None) -> Forward | None:
        for known in filter(None, (self._trail.ledger.find(each.key) for each in inputs)):
            if known.producer and known in known.producer.factors:
                return Forward("", (), outputs=known.producer.outputs)
        equation = transposing and transposing.get("eqn")
        if not equation or equation.source_info.traceback is None:
            return None
        frames = list(zip(*equation.source_info.traceback.raw_frames(), strict=True))
        return Forward(ops.op_name(equation.primitive, equation.params), frames)


_DIFFERENTIATED = (ad.LinearizeTracer, ad.JVPTracer)

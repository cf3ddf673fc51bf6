"""Training steps for the health view. A step is a call of `grad`, and what becomes of its weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import api, core

from tensordbg.engine.engine import Engine
from tensordbg.engine.health.monitor import Step, Weight
from tensordbg.runtimes.jax import aliases, probing
from tensordbg.runtimes.jax.probing import Objective
from tensordbg.runtimes.patching import replaces


class _Thread:
    def __init__(self) -> None:
        # By model, the steps whose updated weights have not been seen yet.
        self.open: dict[object, Step] = {}


class Steps:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._health = engine.health
        self._probes = probing.Probes(engine)
        # By their names, whether jitted functions take a gradient.
        self._is_training: dict[str, bool] = {}

    def after_gradient(self, function: Any, arguments: Any, loss: Any, gradients: Any) -> None:
        """Whether health is on or not, for a function is traced just once."""
        if not (leaves := jax.tree.leaves_with_path(arguments)):
            return
        paths, weights = zip(*leaves, strict=True)
        slopes = jax.tree.leaves(gradients)
        # Within another transformation, it is not what is being trained.
        if any(
            aliases.unwrap(each)[0] is not each for each in (loss, *weights) if isinstance(each, core.Tracer)
        ):
            return
        names = [jax.tree_util.keystr(path, simple=True, separator=".") or "weights" for path in paths]
        # What Flax's NNX wraps them in.
        names = [name.removeprefix("states.0.").removesuffix(".value") for name in names]
        title = getattr(function, "__name__", "loss")
        model = ((getattr(function, "__code__", title), *names), title)
        if isinstance(loss, core.Tracer):
            probing.note(Objective(model, names, *probing.keys_of(loss, weights, slopes)))
        elif self._health.is_on:
            found = [
                Weight(name, weight, None, slope)
                for name, weight, slope in zip(names, weights, slopes, strict=True)
            ]
            number = self._engine.last_run + 1
            self._health.measure(self._begin, Step(number, found, loss, model=model), self._health.is_due())

    def wants(self, function: str) -> bool:
        """Whether its calls have to leave the fast path."""
        return self._is_training.get(function, True) and self._health.is_due()

    def before_call(self, params: dict[str, Any], arguments: Sequence[Any], number: int) -> bool:
        """Of a jitted function. Whether its next call has to be seen too."""
        is_due = self._health.is_due()
        if not (is_due or self._thread.open):
            return False
        with self._engine.looking():
            probe = self._health.guard.call(self._probes.of, params, arguments)
        self._is_training[params["name"]] = probe is not None or self._is_training.get(params["name"], False)
        if probe:
            self._health.measure(self._probe, probe, arguments, number, is_due)
        return probe is not None

    def after_update(self, old: Any, new: Any) -> None:
        updated = dict(zip(map(id, jax.tree.leaves(old)), jax.tree.leaves(new), strict=False))
        for model, step in list(self._thread.open.items()):
            for weight in step.weights:
                weight.after = updated.get(id(weight.before), weight.after)
            if all(weight.after is not None for weight in step.weights):
                self._health.measure(self._health.take, self._thread.open.pop(model))

    @property
    def _thread(self) -> _Thread:
        return self._health.under_way(_Thread)

    def _probe(self, probe: probing.Probe, arguments: Sequence[Any], number: int, is_due: bool) -> None:
        for step in probe(arguments, number):
            self._begin(step, is_due)

    def _begin(self, step: Step, is_due: bool) -> None:
        if earlier := self._thread.open.pop(step.model, None):
            for old, new in zip(earlier.weights, step.weights, strict=True):
                old.after = new.before if old.after is None else old.after
            self._health.take(earlier)
        if is_due and self._health.may_copy([each.before for each in step.weights]):
            is_whole = all(each.after is not None for each in step.weights)
            self._health.take(step, is_whole)
            self._thread.open |= {} if is_whole else {step.model: step}


@functools.cache
def steps_of(engine: Engine) -> Steps:
    return Steps(engine)


def install(engine: Engine) -> None:
    differentiate, steps, health = api.value_and_grad, steps_of(engine), engine.health

    @replaces(api, "value_and_grad")
    def differentiate_and_note(
        fun: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, *more: Any, **options: Any
    ) -> Any:
        compute = differentiate(fun, argnums, has_aux, *more, **options)

        @functools.wraps(compute)
        def compute_and_note(*args: Any, **kwargs: Any) -> Any:
            value, gradients = result = compute(*args, **kwargs)
            if (health.is_on or aliases.is_staging()) and not engine.thread.is_looking:
                given = [args[n] for n in argnums] if isinstance(argnums, Sequence) else args[argnums]
                given = given[0] if isinstance(argnums, Sequence) and len(given) == 1 else given
                health.guard.call(steps.after_gradient, fun, given, value[0] if has_aux else value, gradients)
            return result

        return compute_and_note

    jax.value_and_grad = api.value_and_grad

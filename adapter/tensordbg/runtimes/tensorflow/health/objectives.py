"""Notes each gradient that is asked for. An eager one is measured at once, and one in a graph at its runs."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import backprop, context
from tensorflow.python.framework import ops as tf_ops
from tensorflow.python.ops import gradients_util

from tensordbg.engine.engine import Engine
from tensordbg.engine.health.monitor import Step, Weight
from tensordbg.engine.health.naming import ParameterNames
from tensordbg.engine.lineage import Viewpoint
from tensordbg.engine.values import Values
from tensordbg.graph.node import Node
from tensordbg.graph.run import Run, Tensor
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import ops, records
from tensordbg.runtimes.tensorflow.distribute.values import primary

# On a loss that a scaler has multiplied: the one that it was given.
UNSCALED = "_tensordbg_unscaled"
# A step that has changed no weight may be waiting behind other models' steps.
_MOST_RUNS_WAITED = 4


class Objective(NamedTuple):
    """Of a graph, whose symbols these are. It keeps no variable alive."""

    loss: Any
    scaled_loss: Any
    names: Sequence[str]
    # In a function, weak references. In a session's graph, the names of their nodes.
    variables: Sequence[Any]
    gradients: Sequence[Any]

    def step(
        self, engine: Engine, number: int, before: Sequence[Any], after: Sequence[Any], run: Run | None
    ) -> Step:
        """From a run of its graph that has kept its values."""
        last = run.executions[-1] if run else None
        values = Values(engine.frameworks, Viewpoint(run, last, last.index) if run and last else None)

        def value(symbol: Any) -> Any:
            found = values.resolve(symbol)
            return (
                (found.spilled if found.value is None else found.value) if isinstance(found, Tensor) else None
            )

        def gradient(symbol: Any) -> Any:
            found = value(symbol)
            return _stored(found) if symbol is None or found is not None else None

        with engine.frameworks.inspecting():
            rows = zip(self.names, before, after, map(gradient, self.gradients), strict=True)
            weights = [Weight(*row) for row in rows]
            loss = value(self.loss)
            return _step(
                number, weights, loss, loss if self.scaled_loss == self.loss else value(self.scaled_loss)
            )


def objectives_among(nodes: Iterable[Node]) -> list[Objective]:
    return list(
        {id(node.origin.objective): node.origin.objective for node in nodes if node.origin.objective}.values()
    )


class _Open(NamedTuple):
    step: Step
    variables: Sequence[Any]


class _Thread:
    def __init__(self) -> None:
        # By the identity of their first variable.
        self.open: dict[int, _Open] = {}


class _Noter:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._health = engine.health
        self._names = ParameterNames(engine)
        self._health.on_run_end.append(self._end_run)

    def note(self, target: Any, sources: Any, gradients: Any) -> None:
        if self._engine.thread.replica:
            self._health.cannot_measure(
                "The loss and the gradients are those of replica 0, before the all-reduce."
            )
            return
        losses = tf.nest.flatten(target)
        pairs = zip(tf.nest.flatten(sources), tf.nest.flatten(gradients), strict=False)
        trained = [(each, slope) for each, slope in pairs if _variable_of(each) is not None]
        if len(losses) != 1 or not trained or not isinstance(losses[0], tf.Tensor):
            return
        scaled, (given, slopes) = losses[0], zip(*trained, strict=True)
        loss, variables = getattr(scaled, UNSCALED, scaled), list(map(_variable_of, given))
        if context.executing_eagerly():
            if earlier := self._thread.open.pop(id(variables[0]), None):
                self._health.measure(self._close, earlier, True)
            if self._health.is_due():
                self._health.measure(self._begin, given, variables, slopes, loss, scaled)
            return
        symbol = self._engine.frameworks.symbol
        kept = [each if isinstance(each, str) else weakref.ref(each) for each in variables]
        objective = Objective(
            symbol(loss), symbol(scaled), self._name(given, variables), kept, list(map(symbol, slopes))
        )
        for slope in tf.nest.flatten([each for each in slopes if each is not None], expand_composites=True)[
            :1
        ]:
            if isinstance(slope, tf_ops.SymbolicTensor):
                records.origin_of(self._engine, slope.op).objective = objective

    @property
    def _thread(self) -> _Thread:
        return self._health.under_way(_Thread)

    def _begin(
        self, given: Sequence[Any], variables: list[Any], slopes: Sequence[Any], loss: Any, scaled: Any
    ) -> None:
        if not self._health.may_copy(variables):
            return
        with self._engine.frameworks.inspecting():
            rows = zip(self._name(given, variables), variables, slopes, strict=True)
            weights = [Weight(name, each.read_value(), None, _stored(slope)) for name, each, slope in rows]
            step = _step(self._engine.last_run + 1, weights, loss, scaled)
        self._thread.open[id(variables[0])] = _Open(step, variables)

    def _end_run(self, is_last: bool) -> None:
        for key, each in list(self._thread.open.items()):
            is_late = is_last or self._engine.last_run - each.step.run >= _MOST_RUNS_WAITED
            if self._health.measure(self._close, each, is_late) is not False:
                del self._thread.open[key]

    def _close(self, opened: _Open, is_late: bool) -> bool:
        with self._engine.frameworks.inspecting():
            for weight, variable in zip(opened.step.weights, opened.variables, strict=True):
                weight.after = variable.read_value()
        sample = self._health.sample(opened.step)
        if is_done := is_late or any(each.update_ratio != 0 for each in sample.parameters.values()):
            self._health.add(sample)
        return is_done

    def _name(self, given: Sequence[Any], variables: Sequence[Any]) -> list[str]:
        if isinstance(variables[0], str):
            return list(variables)
        own = [getattr(each, "path", "") or each.name.removesuffix(":0") for each in given]
        return own if len(set(own)) == len(own) and "Variable" not in own else self._names.of(given)


def _variable_of(source: Any) -> Any:
    """A variable, or the name of its node in a session's graph. None for any other tensor."""
    source = primary(source)
    source = primary(getattr(source, "_value", source)) if hasattr(source, "path") else source
    if isinstance(source, tf.Variable):
        holder = getattr(source, "_handle", None)
        source = holder if isinstance(holder, tf_ops.SymbolicTensor) else getattr(source, "_variable", source)
    if isinstance(source, tf_ops.SymbolicTensor):
        return source.op.name if source.op.type in ops.VARIABLES and not tf_ops.inside_function() else None
    return source if isinstance(source, tf.Variable) else None


def _stored(gradient: Any) -> Any:
    """Its elements that need not be zeros."""
    if gradient is None:
        return ()
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, positions = tf.unique(gradient.indices)
    return tf.math.unsorted_segment_sum(gradient.values, positions, tf.size(rows))


def _step(number: int, weights: Sequence[Weight], loss: Any, scaled: Any) -> Step:
    step = Step(number, weights, loss)
    if scaled is not loss:
        step.scale = (
            float(scaled) / float(loss) if scaled is not None and loss is not None and float(loss) else 0
        )
    for weight in () if 0 < step.scale < float("inf") else weights:
        weight.gradient = None
    return step


def install(engine: Engine) -> None:
    by_tape, by_graph = backprop.GradientTape.gradient, gradients_util._GradientsHelper
    noter, health, thread = _Noter(engine), engine.health, engine.thread

    def is_outermost() -> bool:
        return thread.pass_ == "forward" and not thread.is_looking

    @replaces(backprop.GradientTape, "gradient")
    def differentiate_and_note(self: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        gradients = by_tape(self, target, sources, *args, **kwargs)
        if (health.is_on or not context.executing_eagerly()) and is_outermost():
            health.guard.call(noter.note, target, sources, gradients)
        return gradients

    @replaces(gradients_util, "_GradientsHelper")
    def differentiate_graph_and_note(ys: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
        gradients = by_graph(ys, xs, *args, **kwargs)
        if is_outermost():
            health.guard.call(noter.note, ys, xs, gradients)
        return gradients

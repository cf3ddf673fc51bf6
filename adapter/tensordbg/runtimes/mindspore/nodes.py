"""Each op as a node: its name, its pass, its inputs and its outputs."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensordbg.engine.eager import Attempt, EagerWatch
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure
from tensordbg.graph.node import Origin, Pass
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.mindspore import ops, tensors
from tensordbg.runtimes.mindspore.memory import Memory
from tensordbg.runtimes.mindspore.state import scope, state


@dataclass(frozen=True, slots=True)
class Begun:
    watch: EagerWatch
    attempt: Attempt
    inputs: list[Tensor]
    written: list[Any]

    @property
    def origin(self) -> Origin:
        return self.attempt.node.origin

    def run(self, function: Callable[..., Any], args: Any, wait: Callable[[], None]) -> Any:
        return self.watch.execute(self.attempt.node, functools.partial(function, *args), lambda _: wait())


class _Derivative(threading.local):
    """The one that autograd is computing."""

    name = ""
    forward: Origin | None = None


def variable_of(tensor: Any) -> object:
    return "mindspore", tensor.param_info.name, tensor._data_ptr()


class Nodes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.guard = engine.guard("stopping at MindSpore's ops")
        self._derivative = _Derivative()

    def begin(self, name: str, function: Any, args: Any) -> Begun | None:
        wants_op = self._engine.gears.wants_op
        if wants_op and not wants_op(ops.shown_name(name)):
            return None
        if state.is_in_graph and ops.is_random(name):
            self._engine.say_once(
                "While compiled code runs node by node, MindSpore may draw other random numbers."
            )
        return self._begin(self._engine.eager_run(), name, function, args)

    def finish(self, begun: Begun, outputs: Sequence[Any]) -> None:
        memory = Memory.of(begun.watch)
        records = [
            memory.add("", each) for each in ops.results(begun.attempt.node.op, outputs, begun.written)
        ]
        if records:
            written = [variable_of(each) for each in begun.written if each.param_info]
            begun.watch.finish(begun.attempt, begun.inputs, records, written)

    def fail(self, begun: Begun | None, name: str, function: Any, args: Any, error: Exception) -> None:
        is_watched = begun is not None and begun.watch.keeps_values
        begun = (
            begun
            if begun and is_watched
            else self._begin(self._engine.unwatched_eager_run(), name, function, args)
        )
        Failure(begun.watch, begun.watch.fail(begun.attempt, begun.inputs)).attach(error)
        if not is_watched:
            self._engine.origins.settle()

    def before_derivative(self, name: str, forward: Origin | None, gradients: Sequence[Any]) -> None:
        self._derivative.name, self._derivative.forward = name, forward
        if forward and (watch := self._engine.thread.eager):
            for slot, gradient in enumerate(gradients):
                if gradient is not None:
                    forward.gradients.setdefault(slot, []).append(Memory.of(watch).find("gradient", gradient))

    def after_derivative(self, given: Any, found: Any) -> None:
        """Some rules run kernels that no hook sees, such as a convolution's. Those are one node."""
        name = f"{ops.shown_name(self._derivative.name)}Backward"
        if self._engine.sees_eager_ops:
            memory = Memory.of(self._engine.eager_run())
            unseen = [each for each in tensors.tensors_in(found) if not memory.known(each)]
            if (
                unseen
                and not self._engine.gears.wants_op
                and (begun := self.begin(name, None, tensors.tensors_in(given)))
            ):
                self.finish(begun, unseen)
        self._derivative.name, self._derivative.forward = "", None

    def _begin(self, watch: EagerWatch, name: str, function: Any, args: Any) -> Begun:
        pass_: Pass = "backward" if state.is_in_backward else "update" if state.is_in_optimizer else "forward"
        forward = self._derivative.forward if state.is_in_backward else None
        with self._engine.in_pass(pass_, forward):
            attempt = watch.begin(
                ops.shown_name(name), scope="" if state.is_in_backward else scope(state.cells)
            )
        given, memory, node = tensors.tensors_in(args), Memory.of(watch), attempt.node
        if watch.keeps_values:
            attributes = ops.attributes(args)
            node.attributes, node.compute = (
                lambda: attributes,
                function and ops.computation(name, function, args),
            )
        inputs = [memory.find(f"input {n}", each) for n, each in enumerate(given)]
        return Begun(watch, attempt, inputs, ops.written(name, args))

"""A compiled call is one record. When blame reaches it, its Python runs from the parameters as they were."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mindspore
import numpy as np

from tensordbg.checks.harm import LOSS, WEIGHTS
from tensordbg.engine.checking.scribe import Op
from tensordbg.engine.checking.trail import Call, Slot
from tensordbg.graph.run import Tensor, Unreproduced
from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.checking.eager import Inspector, bad_among, returned_by, slot
from tensordbg.runtimes.mindspore.graphs import Graph
from tensordbg.runtimes.mindspore.state import state
from tensordbg.runtimes.mindspore.uncompiled import repeating

# By the name of the function that each gives, whose Python only calls it again.
ONLY_COMPILED = {"after_vmap": "vmap", "after_taylor_grad": "jet", "_wrap_container": "jvp"}


@dataclass(eq=False)
class Replay:
    inspector: Inspector
    title: str
    function: Hashable
    graph: Graph
    # The elements of the graph's `inputs` before the call, if it may have written them.
    before: list[Any]
    python: Any
    watch_closely: Callable[[], None]

    def check(self, results: Sequence[Any], is_gradient: bool, is_result: bool) -> None:
        weights = self.graph.weights if self.before else []
        if not (bad := set(map(id, bad_among([*results, *weights])))):
            return
        # A gradient does harm only if it is applied.
        harm = returned_by(self.title) if is_result and not is_gradient else None
        outputs = [
            Slot(
                "",
                each,
                harm=LOSS if is_gradient and not n and not each.shape and results[1:] else harm,
                position=n,
            )
            for n, each in enumerate(results)
            if id(each) in bad
        ]
        outputs += [
            Slot("", each, harm=WEIGHTS, position=each.param_info.name) for each in weights if id(each) in bad
        ]
        self.inspector.trail.after_call(self._call(self._forward), self._inputs(), outputs)

    def record_derivative(self, given: list[Slot], bad: Sequence[Any]) -> None:
        """Of a compiled function within an eager gradient."""
        call = self._call(functools.partial(self._backward, [each.value for each in given], bad))
        outputs = [Slot("", each, position=n) for n, each in enumerate(bad)]
        self.inspector.trail.record(
            Op(f"{self.title}Backward", "backward"), [*given, *self._inputs()], outputs, call
        )

    def _call(self, work: Callable[[], Mapping[Hashable, Any]]) -> Call:
        number = self.inspector.engine.last_run + 1
        return Call(
            self.title,
            number,
            self.function,
            functools.partial(self._repeat, work, state.cells),
            self.watch_closely,
        )

    def _inputs(self) -> list[Slot]:
        parameters = self.graph.inputs
        self.before = self.before or [tensors.elements(each).copy() for each in parameters]
        given = tensors.tensors_in([self.python.args, self.python.keywords])
        return [
            *map(slot, given),
            *(
                Slot(each.param_info.name, old, each)
                for each, old in zip(parameters, self.before, strict=True)
            ),
        ]

    def _forward(self) -> Mapping[Hashable, Any]:
        results = tensors.tensors_in(self.python())
        return {**dict(enumerate(results)), **{each.param_info.name: each for each in self.graph.parameters}}

    def _backward(self, given: Sequence[Any], wanted: Sequence[Any]) -> Mapping[Hashable, Any]:
        args = self.python.args
        positions = [n for n, each in enumerate(args) if isinstance(each, mindspore.Tensor)]

        def weighted(*values: Any) -> Any:
            changed = dict(zip(positions, values, strict=True))
            results = self.python.func(
                *(changed.get(n, each) for n, each in enumerate(args)), **self.python.keywords
            )
            return sum(
                (each * factor).sum() for each, factor in zip(tensors.tensors_in(results), given, strict=True)
            )

        weights = self.graph.weights
        differentiate = mindspore.grad(weighted, tuple(range(len(positions))) or None, weights or None)
        found = tensors.tensors_in(differentiate(*(args[n] for n in positions)))
        with tensors.unseen():
            pairs = (
                (n, each) for n, real in enumerate(wanted) for each in found if _is_bad_alike(each, real)
            )
            return dict(pairs)

    def _repeat(
        self, work: Callable[[], Mapping[Hashable, Any]], cells: Any, inputs: Sequence[Tensor]
    ) -> Mapping[Hashable, Tensor]:
        if self.title in ONLY_COMPILED:
            raise Unreproduced(f"MindSpore runs {ONLY_COMPILED[self.title]} only compiled")
        ledger, memories = self.inspector.ledger, list(map(tensors.elements, self.graph.parameters))
        now = [each.copy() for each in memories]
        try:
            with ledger.restored_afterwards():
                for parameter in self.graph.parameters:
                    # Its record is of what the call has left there.
                    ledger.drop(tensors.identity(parameter))
                for parameter, old in zip(self.graph.inputs, self.before, strict=True):
                    np.copyto(tensors.elements(parameter), old)
                with repeating():
                    state.cells = cells
                    made = work()
                return {position: known for position, each in made.items() if (known := ledger.find(each))}
        except Exception as error:
            raise Unreproduced(
                f"running its Python raised {type(error).__name__}: {str(error).splitlines()[0]}"
            ) from None
        finally:
            for parameter, kept in zip(self.graph.parameters, now, strict=True):
                np.copyto(tensors.elements(parameter), kept)


def _is_bad_alike(a: Any, b: Any) -> bool:
    return bool(np.array_equal(np.isfinite(tensors.elements(a)), np.isfinite(tensors.elements(b))))

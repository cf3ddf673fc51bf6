"""The checks that look at each node, for which runs go node by node."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from tensordbg.checks import broadcast, cuts, explanation, indices
from tensordbg.checks.finding import Finding
from tensordbg.checks.spots import Spots
from tensordbg.engine.lineage import Viewpoint
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Program, Symbol
from tensordbg.graph.run import Execution, Run, Tensor

if TYPE_CHECKING:
    from tensordbg.engine.checking.checker import Checker
    from tensordbg.engine.engine import Engine

_NAMES = frozenset({"nonfinite-any", "broadcast", "index", "cut-gradient"})
_MOST_GRADIENTS = 64


class ByNode:
    def __init__(self, engine: "Engine", checker: "Checker") -> None:
        self._engine = engine
        self._checker = checker
        self._values = Values(engine.frameworks, None)
        self.on: frozenset[str] = frozenset()
        self.is_on = False
        # The losses and weights of the gradients that have been traced, until their graph has run.
        self._traced: list[tuple[Sequence[Symbol], Mapping[Symbol, str]]] = []

    def configure(self, on: frozenset[str]) -> None:
        self.on = on & _NAMES
        self.is_on = bool(self.on)

    def needs(self, program: Program) -> bool:
        """Shapes and edges are the same in each run of a program, so those are looked at once."""
        if "index" in self.on and any(node.lookups for body in program.bodies for node in body):
            return True
        return "nonfinite-any" in self.on or not self.on <= program.checked

    def after_node(self, watch: Watch, execution: Execution) -> None:
        engine, guard = self._engine, self._checker.guard
        for finding in engine.host.untraced(guard.call, self._examine, watch, execution) or ():
            guard.call(self._checker.report, finding, watch)

    def after_run(self, watch: Watch) -> None:
        watch.program.checked |= self.on
        for gradient in list(self._traced):
            losses = [found for each in gradient[0] if (found := _resolve(watch.run, each))]
            weights = {
                found: name for each, name in gradient[1].items() if (found := _resolve(watch.run, each))
            }
            if losses:
                self._traced.remove(gradient)
                self.examine_gradient(watch, losses, weights)

    def note_gradient(self, losses: Sequence[Symbol], weights: Mapping[Symbol, str]) -> None:
        self._traced = [*self._traced[-_MOST_GRADIENTS:], (losses, weights)]

    def examine_eager_gradient(self, losses: Iterable[object], weights: Iterable[tuple[str, object]]) -> None:
        """With the script's own tensors."""
        watch, identity = self._engine.thread.eager, self._engine.frameworks.identity
        wanted, names = set(map(identity, losses)), {identity(value): name for name, value in weights}
        if watch is None:
            return
        executions = watch.run.executions
        made = [t for each in executions for t in each.outputs if t.is_kept and identity(t.value) in wanted]
        given = ((t, identity(t.value)) for each in executions for t in each.inputs if t.is_kept)
        self.examine_gradient(watch, made, {tensor: names[key] for tensor, key in given if key in names})

    def examine_gradient(self, watch: Watch, losses: Sequence[Tensor], weights: Mapping[Tensor, str]) -> None:
        """The tensors are the run's records."""
        found = self._checker.guard.call(cuts.nearest_cut, losses, weights, _maker_of)
        if found and (cut := found[0].producer):
            cut.run = watch.run
            finding = Finding("cut-gradient", cut, cuts.summary(cut.node.op, found[1]), [cuts.REMEDY])
            self._checker.guard.call(self._checker.report, finding)

    def _examine(self, watch: Watch, execution: Execution) -> list[Finding]:
        with self._engine.frameworks.inspecting():
            found = [
                self._first_nonfinite(watch, execution) if "nonfinite-any" in self.on else None,
                broadcast.examine(execution) if "broadcast" in self.on else None,
                indices.examine(execution) if "index" in self.on else None,
            ]
        return list(filter(None, found))

    def _first_nonfinite(self, watch: Watch, execution: Execution) -> Finding | None:
        is_bad = self._values.is_bad
        bad = next(filter(is_bad, execution.outputs), None)
        if bad is None or execution.node.callees or any(t.producer and is_bad(t) for t in execution.inputs):
            return None
        spots = Spots(self._values.elements)
        forward = Viewpoint(watch.run, execution, execution.index).forward()
        summaries = (explanation.computed(spots, spot, forward) for spot in spots.samples(bad, 1))
        return Finding("nonfinite-any", execution, next(summaries, f"{execution.node.op} gives NaN or Inf"))


def _resolve(run: Run, symbol: Symbol) -> Tensor | None:
    for activation in {each for execution in run.executions for each in execution.activation.chain()}:
        if symbol.node in activation.aliases:
            return activation.aliases[symbol.node][0]
    return None


def _maker_of(tensor: Tensor) -> cuts.Maker | None:
    if tensor.source:
        return cuts.Maker("", "float", tensor.source.tensors)
    maker = tensor.producer
    return cuts.Maker(maker.node.op, tensor.spec.dtype, maker.inputs) if maker else None

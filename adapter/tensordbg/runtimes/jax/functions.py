"""Each outermost call of a jitted function is a run: compiled as ever, or first shown node by node."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax._src import core, sharding_impls

from tensordbg.engine.engine import Engine
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node, Program
from tensordbg.runtimes.jax import ops, programs
from tensordbg.runtimes.jax.interpreter import Interpreter


class Function:
    """What has been worked out about one outermost jaxpr."""

    def __init__(self, engine: Engine, name: str, jaxpr: Any) -> None:
        self._engine = engine
        self._name = name
        self.body, self.arguments = programs.Reader(engine).read(jaxpr)
        leaves = [step.equation for step in self.body.walk() if not step.bodies]
        # Nothing may happen twice, so with an effect that cannot be left out, the stepped run is the run.
        self._is_shadowed = not any(map(_has_effect, leaves))
        self._writes = any(each.primitive.name in ops.WRITES for each in leaves)

    @functools.cached_property
    def program(self) -> Program:
        bodies = [self.body, *(body for step in self.body.walk() for body in step.bodies)]
        nodes = [[step.node for step in body.steps] for body in bodies]
        nodes[0][:0] = self.arguments
        program = self._engine.building.program(self._name, [(self._name, each) for each in nodes])
        program.outermost = self.outermost
        return program

    @property
    def outermost(self) -> list[Node]:
        return [*self.arguments, *(step.node for step in self.body.steps)]

    def needs_nodes(self, arguments: Sequence[Any]) -> bool:
        def may_write(variable: object) -> bool:
            return self._writes and variable in map(ops.variable_of, (*arguments, *self.body.consts))

        return self._engine.needs_nodes(self.program, may_write, self._is_shadowed)

    def watch(self, number: int, arguments: Sequence[Any]) -> Watch:
        return self._engine.watch(number, self.program, self.details(arguments))

    def details(self, arguments: Sequence[Any]) -> dict[str, object]:
        return {
            "arguments": {node.name: value for node, value in zip(self.arguments, arguments, strict=True)}
        }

    def run(self, watch: Watch, arguments: Sequence[Any], params: dict[str, Any]) -> list[Any] | None:
        """None if the run has only been shown, and the compiled function is to give the results."""
        run = functools.partial(
            Interpreter(watch, self._is_shadowed).run, self.body, self.arguments, arguments
        )
        try:
            results = self._engine.host.untraced(run) if self._is_shadowed else run()
        except Exception as error:
            if not self._is_shadowed or watch.run.injected:
                raise
            reason = f"{type(error).__name__}: {error}"
            self._engine.say_once(f"Cannot go on node by node in {self._name}, which runs compiled. {reason}")
            return None
        watch.run.results = [held.tensor for held in results]
        if self._is_shadowed and not watch.run.injected:
            return None
        with self._engine.looking():
            return list(map(_placed, (held.value for held in results), params["out_shardings"]))


def _has_effect(equation: Any) -> bool:
    return ops.calls_back(equation) or (
        bool(equation.effects) and equation.primitive.name not in ops.DEBUG_EFFECTS
    )


def _placed(value: Any, sharding: Any) -> Any:
    if not isinstance(sharding, sharding_impls.UnspecifiedValue):
        return jax.device_put(value, sharding)
    return value if isinstance(value, jax.Array | core.Token) else jax.numpy.asarray(value)

"""Runs a jaxpr equation by equation, on the thread that called it."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import core

from tensordbg.engine.failures import Failure
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node
from tensordbg.graph.run import Activation, Held, Source, Tensor
from tensordbg.runtimes.jax import ops
from tensordbg.runtimes.jax.eager import timed
from tensordbg.runtimes.jax.programs import Body, Step
from tensordbg.runtimes.jax.tags import Call
from tensordbg.tensors.view import mapped_remark

# A longer `scan` runs as one node, unless something waits for a node inside it.
_LONGEST_STEPPED_SCAN = 1000


def _held(name: str, value: Any, source: Held | None = None) -> Held:
    return Held(
        value, Tensor(name, ops.spec_of_value(value), value, source.tensor.producer if source else None)
    )


class _Frame:
    """One call of a body: its variables' values, and an activation for each jaxpr that is inlined in it."""

    def __init__(self, body: Body, activation: Activation) -> None:
        self._body = body
        self._activations: dict[tuple[Call, ...], Activation] = {(): activation}
        self.values: dict[Any, Held] = {}
        loops = [each for each in activation.chain() if each.iteration is not None]
        self._iteration = ".".join(str(each.iteration) for each in reversed(loops))

    def activation(self, through: tuple[Call, ...]) -> Activation:
        if through not in self._activations:
            self._activations[through] = Activation((self._body, through), self.activation(through[:-1]))
        return self._activations[through]

    def read(self, atom: Any) -> Held:
        return _held("constant", atom.val) if isinstance(atom, core.Literal) else self.values[atom]

    def result_axes(self, variable: Any) -> tuple[int, ...]:
        return next((each.axes for each in self._body.aliases.get(variable, ()) if each.result_of), ())

    def write(self, variables: Sequence[Any], values: Sequence[Held]) -> None:
        for variable, held in zip(variables, values, strict=True):
            self.values[variable] = held
            for alias in self._body.aliases.get(variable, ()):
                remarks = [mapped_remark(alias.axes), self._iteration and f"iteration {self._iteration}"]
                self.activation(alias.through).aliases[alias.key] = (
                    held.tensor,
                    ", ".join(filter(None, remarks)),
                )


class Interpreter:
    def __init__(self, watch: Watch, is_shadow: bool) -> None:
        """A shadow run is only shown: the compiled function will run as well, and have the effects."""
        self._watch = watch
        self._engine = watch.engine
        self._is_shadow = is_shadow
        self._left_out: list[tuple[Step, list[Any]]] = []

    def run(self, body: Body, nodes: Sequence[Node], values: Sequence[Any]) -> list[Held]:
        activation = Activation(body)
        arguments = [_held(f"{node.name}:0", value) for node, value in zip(nodes, values, strict=True)]
        for node, held in zip(nodes, arguments, strict=True):
            self._watch.record(node, activation, (), [held.tensor])
        return self._run_body(body, activation, arguments)

    def _run_body(self, body: Body, activation: Activation, arguments: Sequence[Held]) -> list[Held]:
        frame, jaxpr = _Frame(body, activation), body.jaxpr
        frame.write(jaxpr.constvars, [_held("constant", value) for value in body.consts])
        frame.write(jaxpr.invars, arguments)
        to_run = {step.node for step in body.walk()} if self._is_shadow and not activation.parent else None
        for step in body.steps:
            if to_run is not None:
                if not self._watch.is_wanted_from(to_run):
                    return []
                to_run -= {each.node for each in step.walk()}
            self._run_step(step, frame)
            for variable in step.last_uses:
                del frame.values[variable]
        return list(map(frame.read, jaxpr.outvars))

    def _run_step(self, step: Step, frame: _Frame) -> None:
        equation, node, activation = step.equation, step.node, frame.activation(step.calls[:-1])
        inputs = list(map(frame.read, equation.invars))
        given = [held.tensor for held in inputs]
        inner: list[Held] = []
        if self._is_entered(step):
            inner = self._run_bodies(step, activation, inputs)
            values = [held.value for held in inner]
        else:
            try:
                values = self._timed(step, [held.value for held in inputs])
            except Exception as error:
                Failure(self._watch, self._watch.record_failure(node, activation, given)).attach(error)
                raise
        slots = {slot: number for number, slot in enumerate(step.shown)}
        outputs = [_held(f"{node.name}:{slots.get(slot, 'residual')}", v) for slot, v in enumerate(values)]
        frame.write(equation.outvars, outputs)
        for held, result in zip(outputs, inner, strict=False):
            held.tensor.source = Source.copy(result.tensor)
        for variable, held in zip(equation.outvars, outputs, strict=True):
            held.tensor.remark = mapped_remark(frame.result_axes(variable))
        shown, written = [outputs[slot].tensor for slot in step.shown], []
        if equation.primitive.name in ops.WRITES:
            with self._engine.looking():
                shown = [_held(f"{node.name}:0", inputs[0].value[...]).tensor]
            shown[0].is_fixed = True
            written = [ops.variable_of(inputs[0].value)]
        self._watch.report(node, activation, given, shown, written)
        execution = self._watch.run.latest[node.key]
        execution.factors = tuple(held.tensor for slot, held in enumerate(outputs) if slot not in slots)
        for held in outputs:
            held.tensor.producer = execution
        if any(held.tensor.is_injected for held in outputs):
            frame.write(equation.outvars, [held.current() for held in outputs])
            self._take_over()

    def _take_over(self) -> None:
        """The compiled function will not run after all, so what it would have printed is printed now."""
        self._is_shadow = False
        while self._left_out:
            self.compute(*self._left_out.pop(0))

    def _timed(self, step: Step, values: list[Any]) -> list[Any]:
        if not self._watch.run.is_profiled:
            return self.compute(step, values)
        return timed(
            self._watch, functools.partial(self.compute, step, values), ops.is_repeatable(step.equation)
        )

    def _is_entered(self, step: Step) -> bool:
        length = step.equation.params.get("length", 1) if step.equation.primitive.name == "scan" else 1
        if step.bodies and length > _LONGEST_STEPPED_SCAN and not step.equation.effects:
            return self._watch.is_wanted_from({each.node for body in step.bodies for each in body.walk()})
        return bool(step.bodies) and length > 0

    def compute(self, step: Step, values: list[Any]) -> list[Any]:
        equation = step.equation
        if self._is_shadow and equation.primitive.name in ops.DEBUG_EFFECTS:
            self._left_out.append((step, values))
            return []
        # These checks look only at a compiled function's results.
        with self._engine.looking(), jax.debug_nans(False), jax.debug_infs(False):
            if not step.is_simple and step.compiled is None:
                step.compiled = jax.jit(functools.partial(ops.bind, equation))
            return ops.bind(equation, *values) if step.is_simple else step.compiled(*values)

    def _run_bodies(self, step: Step, outer: Activation, inputs: list[Held]) -> list[Held]:
        name = step.equation.primitive.name
        if name == "scan":
            return self._scan(step, outer, inputs)
        if name == "while":
            return self._while(step, outer, inputs)
        if name == "cond":
            index = min(max(int(inputs[0].value), 0), len(step.bodies) - 1)
            return self._enter(step, step.bodies[index], outer, inputs[1:])
        return self._enter(step, step.bodies[0], outer, inputs)

    def _enter(self, step: Step, body: Body, outer: Activation, inputs: Sequence[Held]) -> list[Held]:
        return self._run_body(body, Activation(body, outer, step.node), inputs)

    def _scan(self, step: Step, outer: Activation, inputs: list[Held]) -> list[Held]:
        params, rows = step.equation.params, []
        # JAX 0.11 replaced the counts with a tree.
        counts = (
            map(len, params["ft_in"].unpack())
            if "ft_in" in params
            else (params["num_consts"], params["num_carry"])
        )
        fixed, carried, *_ = counts
        carry, scanned = inputs[fixed : fixed + carried], inputs[fixed + carried :]
        direction = -1 if params["reverse"] else 1
        for index in range(params["length"])[::direction]:
            with self._engine.looking():
                slices = [_row(each, index) for each in scanned]
            loop = Activation(step, outer, iteration=index)
            results = self._enter(step, step.bodies[0], loop, [*inputs[:fixed], *carry, *slices])
            carry = results[:carried]
            rows.append(results[carried:])
        with self._engine.looking():
            return carry + list(map(_stack, zip(*rows[::direction], strict=True)))

    def _while(self, step: Step, outer: Activation, inputs: list[Held]) -> list[Held]:
        (body, test), params = step.bodies, step.equation.params
        start = params["cond_nconsts"] + params["body_nconsts"]
        for_test, for_body, carry = (
            inputs[: params["cond_nconsts"]],
            inputs[params["cond_nconsts"] : start],
            inputs[start:],
        )
        for iteration in itertools.count():
            loop = Activation(step, outer, iteration=iteration)
            going = np.asarray(self._enter(step, test, loop, [*for_test, *carry])[0].value)
            if not going.any():
                break
            results = self._enter(step, body, loop, [*for_body, *carry])
            carry = (
                results if going.all() else list(map(functools.partial(self._merge, going), results, carry))
            )
        return carry

    def _merge(self, going: Any, new: Held, old: Held) -> Held:
        """Under `vmap`, the examples that have finished keep their values."""
        with self._engine.looking():
            mask = jax.lax.broadcast_in_dim(going, np.shape(new.value), tuple(range(going.ndim)))
            merged = _held(new.tensor.name, jax.lax.select(mask, new.value, old.value), new)
        both = (new.tensor, old.tensor)
        merged.tensor.source = Source(both, lambda offset: [(each, offset) for each in both])
        return merged


def _row(rows: Held, index: int) -> Held:
    row = _held(
        f"{rows.tensor.name}[{index}]", jax.lax.dynamic_index_in_dim(rows.value, index, 0, False), rows
    )
    row.tensor.source = Source.copy(rows.tensor, index * row.value.size)
    return row


def _stack(rows: Sequence[Held]) -> Held:
    stack = _held("", jnp.stack([each.value for each in rows]))
    stack.tensor.source = Source.stack([each.tensor for each in rows], np.size(rows[0].value))
    return stack

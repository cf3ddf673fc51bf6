"""A second function, compiled from a jitted step, that gives its loss, weights and gradients.

The step itself runs as it was compiled: more results could change what XLA fuses, and with it the rounding.
"""

import weakref
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax._src import core

from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Unobservable
from tensordbg.engine.health.monitor import Step, Weight
from tensordbg.graph.site import NodeKey
from tensordbg.runtimes.jax import aliases, ops

Probe = Callable[[Sequence[Any], int], list[Step]]
Key = NodeKey | None

_MOST_OBJECTIVES = 256
# The ops that lead from a weight to its next value. After any other, the next step shows what that was.
_UPDATING = frozenset(
    {"add", "sub", "convert_element_type", "select_n", "max", "min", "clamp", "copy", "sharding_constraint"}
)


class Objective(NamedTuple):
    """One call of `grad` that was traced."""

    model: tuple[Hashable, str]
    names: Sequence[str]
    loss: Key
    weights: Sequence[Key]
    gradients: Sequence[Key]


_objectives: dict[Key, Objective] = {}


def keys_of(loss: Any, weights: Sequence[Any], gradients: Sequence[Any]) -> tuple[Key, list[Key], list[Key]]:
    def key(value: Any) -> Key:
        return symbol.node if (symbol := aliases.symbol_of(value)) else None

    return key(loss), list(map(key, weights)), list(map(key, gradients))


def note(objective: Objective) -> None:
    if objective.loss and all(objective.weights):
        _objectives[objective.loss] = objective
    if len(_objectives) > _MOST_OBJECTIVES:
        del _objectives[next(iter(_objectives))]


class Probes:
    def __init__(self, engine: Engine) -> None:
        self._health = engine.health
        self._known: weakref.WeakKeyDictionary[Any, Probe | None] = weakref.WeakKeyDictionary()

    def of(self, params: dict[str, Any], arguments: Sequence[Any]) -> Probe | None:
        """None if the function takes no gradient that can be reached."""
        jaxpr = params["jaxpr"]
        if jaxpr not in self._known:
            self._known[jaxpr] = None
            try:
                self._known[jaxpr] = self._build(jaxpr, arguments, params["donated_invars"])
            except Unobservable as reason:
                self._health.cannot_measure(f"{params['name']} is not measured: {reason}.")
        return self._known[jaxpr]

    def _build(self, closed: Any, arguments: Sequence[Any], donated: Sequence[bool]) -> Probe | None:
        equations = list(ops.all_equations(closed))
        inner = (
            getattr(each, "jaxpr", each)
            for equation in equations
            for each in ops.inner_jaxprs(equation.params)
        )
        marks = (marks for each in (closed.jaxpr, *inner) for marks in aliases.marked(each).values())
        if not any(alias.key in _objectives for each in marks for alias in each):
            return None
        if not self._health.may_copy(arguments):
            return None
        effects = (e for e in equations if e.effects and not ops.inner_jaxprs(e.params))
        if any(map(ops.calls_back, equations)) or any(
            e.primitive.name not in ops.DEBUG_EFFECTS for e in effects
        ):
            raise Unobservable("running it again would repeat an effect")
        # The probe must not keep the script's function alive.
        jaxpr, objectives, count = weakref.ref(closed), list[Objective](), len(closed.jaxpr.outvars)

        def with_marked(*values: Any) -> list[Any]:
            seen: dict[Key, Any] = {None: 0.0}
            results = _evaluate(jaxpr(), values, seen)
            objectives[:] = [
                o for key in seen if (o := _objectives.get(key)) and seen.keys() >= {*o.weights, *o.gradients}
            ]
            return [*results, *(seen[key] for o in objectives for key in (o.loss, *o.weights, *o.gradients))]

        flat = jax.jit(with_marked).trace(*arguments).jaxpr.jaxpr
        if not objectives:
            raise Unobservable("its gradient is inside a loop, a branch or a map")
        layout = _layout(flat, count, objectives)
        # The script's own array, where it can be: by that its update outside the function is known.
        inputs = {id(each): n for n, each in enumerate(flat.invars) if not donated[n]}
        given = [[inputs.get(id(flat.outvars[row[0]])) for row in rows] for _, rows in layout]

        def chosen(*values: Any) -> Any:
            found = with_marked(*values)
            return jax.tree.map(found.__getitem__, layout)

        compute = jax.jit(chosen)
        # Compiling is done once, so it does not count against the time for measuring.
        compute(*arguments)

        def probe(values: Sequence[Any], run: int) -> list[Step]:
            steps = []
            for each, positions, (loss, rows) in zip(objectives, given, compute(*values), strict=True):
                weights = [
                    Weight(name, before if position is None else values[position], *rest)
                    for name, position, (before, *rest) in zip(each.names, positions, rows, strict=True)
                ]
                steps.append(Step(run, weights, loss, model=each.model))
            return steps

        return probe


def _evaluate(closed: Any, arguments: Sequence[Any], seen: dict[Key, Any]) -> list[Any]:
    """With the functions that it calls inlined, and without what prints."""
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(
        zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(closed, "consts", ()), *arguments), strict=True)
    )

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        inputs, primitive = list(map(read, equation.invars)), equation.primitive.name
        if primitive in ops.CALLS:
            results = _evaluate(ops.inner_jaxprs(equation.params)[0], inputs, seen)
        elif primitive in ops.DEBUG_EFFECTS:
            results = []
        elif equation.effects:
            raise Unobservable("a loop or a branch in it prints")
        else:
            results = ops.bind(equation, *inputs)
        values.update(zip(equation.outvars, results, strict=True))
    seen.update((alias.key, values[each]) for each, marks in aliases.marked(jaxpr).items() for alias in marks)
    return list(map(read, jaxpr.outvars))


def _layout(jaxpr: Any, count: int, objectives: Sequence[Objective]) -> list[Any]:
    """Among the outputs, the positions of each loss, and of each weight, its next value and its gradient."""
    users: dict[int, list[Any]] = {}
    for equation in jaxpr.eqns:
        for atom in equation.invars:
            users.setdefault(id(atom), []).append(equation)
    results = {id(atom): position for position, atom in enumerate(jaxpr.outvars[:count])}
    layout, start = [], count
    for size in (len(each.names) for each in objectives):
        weights, gradients = (
            range(start + 1, start + 1 + size),
            jaxpr.outvars[start + 1 + size : start + 1 + 2 * size],
        )
        changed = set(_following(gradients, users, None)) - set(map(id, gradients))
        rows = []
        for n in weights:
            near = _following([jaxpr.outvars[n]], users, _UPDATING)
            found = [results[key] for key in near if key in results and key in changed]
            rows.append((n, found[0] if len(found) == 1 else None, n + size))
        layout.append((start, rows))
        start += 1 + 2 * size
    return layout


def _following(
    starts: Sequence[Any], users: dict[int, list[Any]], through: Container[str] | None
) -> list[int]:
    """The identities of the variables that are computed from these, by any op or by those given."""
    found, waiting = dict.fromkeys(map(id, starts)), list(starts)
    while waiting:
        for equation in users.get(id(waiting.pop()), ()):
            new = [
                v
                for v in equation.outvars
                if id(v) not in found and (through is None or equation.primitive.name in through)
            ]
            found |= dict.fromkeys(map(id, new))
            waiting += new
    return list(found)

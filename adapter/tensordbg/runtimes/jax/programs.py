"""A jaxpr as nodes: each equation's name, site and pass, and for a derivative its forward node."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jax._src import core

from tensordbg.engine import naming
from tensordbg.engine.engine import Engine
from tensordbg.graph.node import Callee, Edge, Node, Origin
from tensordbg.graph.site import NodeKey, Place, Role
from tensordbg.runtimes.jax import aliases, ops, tags
from tensordbg.runtimes.jax.aliases import Alias
from tensordbg.runtimes.jax.checking import lookups
from tensordbg.runtimes.jax.tags import Call

_ENTERED = ops.CALLS | {"scan", "while", "cond"}


@dataclass(eq=False)
class Step:
    equation: Any
    node: Node
    caller: "Step | None"
    # Outermost first. The last one made it, and the others inlined it.
    calls: tuple[Call, ...]
    # The jaxprs that it runs, if any of the script's or a library's code is in them.
    bodies: list["Body"] = field(default_factory=list)
    # The slots that the script gets. A derivative may have added others.
    shown: list[int] = field(default_factory=list)
    # Part of a derivative that is computed along with the forward pass.
    is_factor: bool = False
    # The variables that no later step needs.
    last_uses: set[Any] = field(default_factory=set)
    # For the interpreter, if the equation has to be compiled to run.
    compiled: Any = None

    @functools.cached_property
    def path(self) -> tuple[Call, ...]:
        return tuple(dict.fromkeys((*(self.caller.path if self.caller else ()), *self.calls)))

    @functools.cached_property
    def is_simple(self) -> bool:
        """Whether binding it compiles nothing anew each time."""
        params = self.equation.params
        is_jitted = self.equation.primitive.name == "jit" and not any(params["donated_invars"])
        return is_jitted or not ops.inner_jaxprs(params)

    def compute(self, values: Sequence[Any]) -> list[Any]:
        """What the script gets comes first."""
        results = ops.bind(self.equation, *values)
        return [results[n] for n in (*self.shown, *(n for n in range(len(results)) if n not in self.shown))]

    def walk(self) -> Iterator["Step"]:
        """In the order in which they finish."""
        for body in self.bodies:
            yield from body.walk()
        yield self


@dataclass(eq=False)
class Body:
    jaxpr: Any
    consts: list[Any]
    aliases: dict[Any, list[Alias]]
    steps: list[Step] = field(default_factory=list)

    def values(self) -> set[NodeKey]:
        """Of the script's, those that are computed here."""
        results = (variable for step in self.steps for variable in step.equation.outvars)
        return {alias.key for each in results for alias in self.aliases.get(each, ()) if alias.result_of}

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            yield from step.walk()


def calls_within(jaxpr: Any) -> Iterator[Call]:
    for equation in ops.all_equations(jaxpr):
        yield from tags.calls_in(equation.source_info.name_stack)


class Reader:
    """Reads one outermost jaxpr. One that is called from two places in it has nodes for each."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._graph = engine.new_graph_number()
        self._repeats = naming.Repeats()
        # By the path to a call, and by the call alone, the nodes that gave its results.
        self._results: dict[object, list[Step]] = {}
        frames = engine.user_frames()[:1]
        places = (engine.positions.of(frame).place for frame in frames)
        self._outside = tuple(dataclasses.replace(place, role=Role.OUTSIDE) for place in places)

    def read(self, closed: Any) -> tuple[Body, list[Node]]:
        """With a node for each argument."""
        body = self._body(closed, None)
        self._classify(body)
        # A derivative's factor may come before its forward node, and takes its name.
        for step in sorted(body.walk(), key=lambda step: step.node.origin.pass_ == "backward"):
            self._name(step)
        names = closed.jaxpr.debug_info.safe_arg_names(len(closed.jaxpr.invars))
        arguments = [
            Node(
                self._origin(name or "argument", "argument", self._outside),
                (ops.spec_of(aval),),
                source="argument",
            )
            for name, aval in zip(names, closed.in_avals, strict=True)
        ]
        _link(body, {v: Edge(node, 0) for v, node in zip(body.jaxpr.invars, arguments, strict=True)})
        return body, arguments

    def _body(self, source: Any, caller: Step | None) -> Body:
        jaxpr = getattr(source, "jaxpr", source)
        body = Body(jaxpr, list(getattr(source, "consts", ())), _unambiguous(aliases.marked(jaxpr)))
        for equation in jaxpr.eqns:
            node = Node(Origin((self._graph, ""), ops.op_name(equation.primitive, equation.params)))
            node.attributes = functools.partial(ops.attributes, equation.params)
            step = Step(equation, node, caller, tags.calls_in(equation.source_info.name_stack))
            inner = ops.inner_jaxprs(equation.params)
            if equation.primitive.name in _ENTERED and any(any(calls_within(each)) for each in inner):
                node.origin.op = equation.primitive.name
                step.bodies = [self._body(each, step) for each in inner]
            elif ops.is_repeatable(equation):
                node.compute, node.lookups = step.compute, lookups.of_equation(equation)
            body.steps.append(step)
        self._find_results(body, caller.path if caller else ())
        return body

    def _find_results(self, body: Body, outer: tuple[Call, ...]) -> None:
        for step in body.steps:
            outputs = step.equation.outvars
            for slot, variable in enumerate(outputs):
                for alias in body.aliases.get(variable, ()):
                    if call := alias.result_of:
                        step.shown += [slot] * (slot not in step.shown)
                        for key in (call, tuple(dict.fromkeys((*outer, *alias.through, call)))):
                            self._results.setdefault(key, []).append(step)
            step.shown = step.shown or list(range(len(outputs)))
            step.node.outputs = tuple(ops.spec_of(outputs[slot].aval) for slot in step.shown)

    def _find_factors(self, body: Body) -> None:
        """Of a call's equations, those that lead to its results are the call. The rest is its derivative."""
        wanted: dict[Any, set[Call | None]] = collections.defaultdict(set)
        wanted |= {variable: {each.result_of for each in marks} for variable, marks in body.aliases.items()}
        used, live = set(_variables(body.jaxpr.outvars)), []
        for step in reversed(body.steps):
            inputs, outputs = _variables(step.equation.invars), step.equation.outvars
            serves = {call for variable in outputs for call in wanted[variable] if call in step.calls}
            call = step.calls[-1] if step.calls and not step.equation.effects else None
            step.is_factor = call in self._results and call not in serves
            if step.is_factor and used.isdisjoint(outputs) and body.aliases.keys().isdisjoint(outputs):
                # Left over from a rule of JAX's: no name has it, and it is not compiled either.
                continue
            live.append(step)
            step.last_uses = {*inputs, *outputs} - used
            used.update(inputs)
            for variable in inputs:
                wanted[variable] |= serves
        body.steps = live[::-1]

    def _classify(self, body: Body) -> None:
        self._find_factors(body)
        inner_bodies = (inner for step in body.walk() for inner in step.bodies)
        elsewhere = {key for inner in inner_bodies for key in inner.values()} - body.values()
        for step in body.steps:
            origin, call = step.node.origin, step.calls[-1] if step.calls else None
            around = step.caller.node.origin if step.caller else None
            transposed = tags.backward_in(step.equation.source_info.name_stack)
            is_around_backward = around is not None and around.pass_ == "backward"
            if call and call.pass_ == "backward":
                origin.pass_, stack = "backward", tags.stack_of(step.calls)
            elif transposed or step.is_factor or is_around_backward:
                # Breakpoints on its forward line do not mean it.
                origin.pass_, stack = "backward", transposed.stack if transposed else ()
            else:
                passes = [each.pass_ for each in (*step.calls, around) if each]
                origin.pass_, stack = "update" if "update" in passes else "forward", tags.stack_of(step.calls)
            origin.stack = stack
            if not any(place.role is Role.USER for place in stack):
                site = around.site if around else None
                fallback = (dataclasses.replace(site, role=Role.OUTSIDE),) if site else self._outside
                origin.stack = (*(place for place in stack if not place.is_shown), *fallback)
            origin.stack = tags.without_hoisted(origin.stack, elsewhere.__contains__)
            for inner in step.bodies:
                self._classify(inner)

    def _name(self, step: Step) -> None:
        origin, call = step.node.origin, step.calls[-1] if step.calls else None
        if origin.pass_ == "backward":
            origin.forward = self._forward(step)
        name = naming.node_name(origin.op, _scope(step), origin.pass_, origin.forward)
        origin.key = (self._graph, self._repeats.unique(name))
        if call and origin.pass_ == call.pass_ and step in self._results.get(call, ()):
            call.origin = origin
            # A jaxpr that is used twice has two values for each symbol.
            origin.gradients = {0: call.gradients} if len(set(self._results[call])) == 1 else {}
        if not step.bodies:
            self._note_unobservable(step)

    def _forward(self, step: Step) -> Origin | None:
        holder: Step | None = step
        while holder and not holder.calls:
            holder = holder.caller
        if holder is None:
            return None
        path = (
            (*holder.path[: -len(holder.calls)], *holder.calls[-1].forward)
            if holder.calls[-1].forward
            else holder.path
        )
        call = path[-1]
        by_path, by_call = (
            # Not what `remat` computes again.
            {each.node.origin for each in self._results.get(key, ()) if each.node.origin.pass_ == call.pass_}
            for key in (path, call)
        )
        found = [origin for origin in by_path or by_call if origin.key[1]]
        if len(found) == 1 or (found and by_path):
            return min(found, key=lambda origin: origin.key)
        # It ran in an earlier run, or was left out because only its gradient is used.
        name = call.origin.key[1] if call.origin else naming.node_name(call.op, call.scope, "forward", None)
        return Origin((-1, name), call.op, call.stack or (call.origin.stack if call.origin else ()))

    def _note_unobservable(self, step: Step) -> None:
        for inner in ops.inner_jaxprs(step.equation.params):
            for call in calls_within(inner):
                name = naming.node_name(call.op, call.scope, call.pass_, None)
                self._engine.building.note_unobservable_node(name, call.op, step.node.op, call.stack)

    def _origin(self, name: str, op: str, stack: tuple[Place, ...]) -> Origin:
        return Origin((self._graph, self._repeats.unique(name)), op, stack)


def _link(body: Body, edges: dict[Any, Edge]) -> Callee:
    """Gives the nodes their edges. A body's variables stand for the nodes that they are bound to."""
    for step in body.steps:
        node, given = step.node, step.equation.invars
        found = [None if isinstance(each, core.Literal) else edges.get(each) for each in given]
        node.inputs = tuple(filter(None, found))
        callees = []
        for number, inner in enumerate(step.bodies):
            # Each takes the last inputs, except that a loop's test begins with the first.
            own = step.equation.params.get("cond_nconsts", 0) if number else 0
            bound = found[:own] + found[len(found) - len(inner.jaxpr.invars) + own :]
            pairs = zip(inner.jaxpr.invars, bound, strict=True)
            callees.append(_link(inner, {variable: edge for variable, edge in pairs if edge}))
        node.callees, primitive = tuple(callees), step.equation.primitive.name
        node.calls = (
            step.equation.params["length"] if primitive == "scan" else 1 if primitive in ops.CALLS else None
        )
        for slot, variable in enumerate(step.equation.outvars):
            edges[variable] = Edge(node, step.shown.index(slot) if slot in step.shown else 0)
    results = [edges[each] for each in _variables(body.jaxpr.outvars) if each in edges]
    return Callee([], [step.node for step in body.steps], results)


def _variables(atoms: list[Any]) -> list[Any]:
    return [each for each in atoms if not isinstance(each, core.Literal)]


def _scope(step: Step) -> str:
    steps: list[Step] = []
    each: Step | None = step
    while each:
        steps.insert(0, each)
        each = each.caller
    named = [name for each in steps for name in tags.scopes_in(each.equation.source_info.name_stack)]
    return "/".join(named) or next((call.scope for call in reversed(step.path) if call.scope), "")


def _unambiguous(marked: dict[Any, list[Alias]]) -> dict[Any, list[Alias]]:
    """A value that two variables claim gets no name, as when one body is hoisted out of two loops."""
    claims: dict[object, set[Any]] = {}
    for variable, marks in marked.items():
        for alias in marks:
            claims.setdefault((alias.key, alias.through), set()).add(variable)

    def checked(alias: Alias) -> Alias:
        return (
            alias if len(claims[alias.key, alias.through]) == 1 else dataclasses.replace(alias, key=(-1, ""))
        )

    return {variable: list(map(checked, marks)) for variable, marks in marked.items()}

"""Stepping a graph that only TensorFlow's executor can run: a copy with a tap after every node.

A tap is a `PyFunc` that hands the node's outputs to us. Each node waits for the tap before it, so
the copy runs in one order and stands still while a tap does. The nodes that follow take their
inputs from the tap, so that the user can replace a value.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from tensorflow.core.framework import node_def_pb2
from tensorflow.python.framework import dtypes, errors
from tensorflow.python.ops import script_ops

from tensordbg.engine.board import OWN
from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Unobservable
from tensordbg.engine.relay import Relay
from tensordbg.engine.watch import Watch
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.bodies import Body, Ref, Step, copy_of, redirect
from tensordbg.runtimes.tensorflow.executor_values import is_read, is_readable, show_as_variable, tensor_of
from tensordbg.runtimes.tensorflow.tap_runs import Progress, Scope
from tensordbg.tensors.view import Spec

_tokens = itertools.count().__next__
# The executor and Grappler know a loop by the shape of these, and a constant may be all of a model's weights.
_NOT_PASSED = ops.MERGES | {"LoopCond", "Const"}
_PASSED_TYPES = frozenset(
    map(
        dtypes.as_dtype,
        ["bool", "int32", "int64", "float16", "float32", "float64", "complex64", "complex128"],
    )
)
_STATEFUL = {"PartitionedCall": "StatefulPartitionedCall"} | {
    f"Stateless{op}": op for op in ("If", "Case", "While")
}


class Spelling(Protocol):
    """How the copy refers to things, which differs between a graph and a function."""

    def tensor(self, ref: Ref) -> str: ...

    def node(self, name: str) -> str: ...

    def output(self, name: str, argument: str, slot: int = 0) -> str:
        """Of a node that we add."""

    def copy(self, step: Step) -> Any:
        """The step's node in the copy, or None if the copy uses the original."""

    def is_available(self, ref: Ref) -> bool: ...


class Taps:
    def __init__(self, engine: Engine, define: Callable[[Any], str]) -> None:
        self._engine = engine
        self._define = define
        self._guard = engine.guard("reading values from TensorFlow's executor")
        # The taps cannot tell two runs apart.
        self._one_run = threading.RLock()
        self._progress: Progress | None = None
        # TensorFlow's registry holds these weakly.
        self._callbacks: list[Callable[..., Any]] = []
        self._places: dict[str, list[tuple[Step, Scope, Scope]]] = {}
        self.root: Scope | None = None

    def run(
        self,
        watch: Watch,
        call: Callable[[], Any],
        handles: Mapping[Any, object] | None = None,
        may_stop: bool = True,
    ) -> Any:
        """Makes the call that runs the copy, and reports its nodes on this thread."""
        with self._one_run:
            report = watch.report if may_stop else watch.record
            self._progress = progress = Progress(watch, report, Relay(self._engine.host), handles or {})
            if self.root:
                progress.begin(self.root)
            try:
                with self._engine.board.posting(OWN if watch.is_replay else None):
                    return progress.relay.run(call)
            except errors.OpError as error:
                if failure := self._guard.call(progress.failure, ops.failed_node(error)[1], self._places):
                    failure.attach(error)
                raise
            finally:
                self._progress = None

    def tap_graph(self, graph: int, steps: Sequence[Step], spelling: Spelling) -> tuple[list[Any], str]:
        """The copy's nodes, and the name of the last to run."""
        self.root = Scope(graph)
        return self._tap_steps(self.root, steps, spelling, None)

    def tap_function(self, body: Body, scope: Scope | None = None, begins: Scope | None = None) -> str:
        """Defines a tapped copy, and returns its name."""
        steps = (step for each in body.walk() for step in each.steps)
        if len({step.definition.device for step in steps if step.peers or ops.is_collective(step.op)}) > 1:
            raise Unobservable("its collective ops wait for each other, and cannot be run one by one")
        own = scope or Scope(body.graph, variables={name: node.key for name, node in body.arguments.items()})
        spelling, definition = _FunctionSpelling(body), copy_of(body.definition)
        types = [dtypes.as_dtype(argument.type) for argument in definition.signature.input_arg]
        read = {name: dtype for name, dtype in zip(body.arguments, types, strict=True) if is_readable(dtype)}

        def on_entry(progress: Progress, values: Sequence[Any]) -> None:
            if begins:
                progress.begin(begins)
            activation, given = progress.begin(own), dict(zip(read, values, strict=True))
            for name, node in body.arguments.items():
                tensor = tensor_of(f"{node.name}:0", node.outputs[0], given.get(name))
                activation.arguments[node.key] = progress.tensors[own, (name, 0)] = tensor
                if not scope and name in given:
                    progress.report(node, activation, (), [tensor])

        needed = [step for step in body.steps if step.name in body.needed]
        entry = self._tap(
            "tensordbg/entry", list(read), list(read.values()), on_entry, _running_order(needed).get(None)
        )
        nodes, last = self._tap_steps(own, needed, spelling, entry.name)
        del definition.node_def[:]
        definition.node_def.extend([entry, *nodes])
        for name, text in list(definition.ret.items()):
            definition.ret[name] = own.tapped.get(text, text)
        definition.signature.is_stateful = True
        definition.signature.control_output.append("tensordbg_last")
        definition.control_ret["tensordbg_last"] = last
        return self._define(definition)

    def callback(
        self,
        name: str,
        inputs: Sequence[str],
        types: Sequence[Any],
        results: Sequence[Any],
        work: Callable[..., Any],
    ) -> Any:
        """A node that calls Python."""
        # Not the registry's own tokens, whose numbers end up in the script's graphs.
        token = f"tensordbg_{_tokens()}"
        self._callbacks.append(work)
        script_ops._py_funcs._funcs[token] = work
        node = node_def_pb2.NodeDef(name=name, op="PyFunc", input=inputs)
        node.attr["token"].s = token.encode()
        for attribute, listed in (("Tin", types), ("Tout", results)):
            node.attr[attribute].list.SetInParent()
            node.attr[attribute].list.type.extend(dtype.base_dtype.as_datatype_enum for dtype in listed)
        return node

    def _tap(
        self,
        name: str,
        inputs: Sequence[str],
        types: Sequence[Any],
        action: Callable[..., None],
        following: Step | None,
        passed: Sequence[int] = (),
    ) -> Any:
        """It hands on the inputs at these positions, as the action has left them in its list."""

        def tap(*given: Any) -> list[Any]:
            values = list(given)
            if progress := self._progress:
                progress.take(functools.partial(self._guard.call, action, progress, values), following)
            return [values[position] for position in passed]

        return self.callback(name, inputs, types, [types[position] for position in passed], tap)

    def _tap_steps(
        self, body: Scope, steps: Sequence[Step], spelling: Spelling, first: str | None
    ) -> tuple[list[Any], str]:
        body.steps = {step.name: step for step in steps}
        scopes: dict[tuple[str, ...], Scope] = {(): body}
        # In each loop, the node that the next one is to wait for.
        last: dict[tuple[str, ...], str] = {(): first} if first else {}
        nodes = []
        has_dead_values = any(step.op in ops.SWITCHES for step in steps)
        following = _running_order(steps)
        for step in steps:
            if step.loops not in scopes:
                token = (body.token, step.loops)
                scopes[step.loops] = Scope(token, scopes[step.loops[:-1]], is_loop=True)
            self._places.setdefault(step.name, []).append((step, body, scopes[step.loops]))
            if copy := spelling.copy(step):
                waits_in = step.loops[:-1] if step.op in ops.ENTERS else step.loops
                # A Merge would wait for its own next iteration.
                if waits_in in last and step.op not in ops.MERGES:
                    copy.input.append(f"^{last[waits_in]}")
                copy.input[:] = [body.tapped.get(text, text) for text in copy.input]
                self._adapt(step, copy, body, scopes[step.loops])
                nodes.append(copy)
            if step.op not in ops.ROUTING:
                loops = step.output_loops
                added = self._observe(
                    step,
                    following.get(step),
                    body,
                    scopes[loops],
                    spelling,
                    is_head=bool(loops) and loops not in last,
                )
                added[-1].input.extend([f"^{last[loops]}"] if loops in last else [])
                added += _alive_after(added[-1].name, spelling) if has_dead_values else []
                last[loops] = added[-1].name
                nodes += added
        return nodes, last[()]

    def _adapt(self, step: Step, copy: Any, body: Scope, scope: Scope) -> None:
        for name in ("_class", "_lower_using_switch_merge"):
            if name in copy.attr:
                del copy.attr[name]
        if "parallel_iterations" in copy.attr:
            copy.attr["parallel_iterations"].i = 1
        if step.is_compiled_call:
            self._engine.say_once(f"Cannot stop inside {step.name}: XLA compiles it as a whole.")
        elif step.callees:
            copy.op = _STATEFUL.get(step.op, copy.op)
            loop = Scope(step.node.key, scope, is_loop=True) if step.op in ops.WHILES else None
            names = []
            for index, callee in enumerate(step.callees):
                given = step.inputs[len(step.inputs) - len(callee.arguments) :]
                variables = {
                    name: body.variable(ref) for name, ref in zip(callee.arguments, given, strict=True)
                }
                inner = Scope(callee.graph, loop or scope, step.node, variables=variables)
                names.append(self.tap_function(callee, inner, loop if index == 0 else None))
            redirect(step, copy, names)

    def _observe(
        self, step: Step, following: Step | None, body: Scope, scope: Scope, spelling: Spelling, is_head: bool
    ) -> list[Any]:
        """The step's tap, after any node that the tap needs."""
        name = spelling.node(f"{step.name}/tensordbg_tap")
        slots = [
            n
            for n, dtype in enumerate(step.dtypes)
            if is_read(step, dtype) and spelling.is_available((step.name, n))
        ]
        inputs = [spelling.tensor((step.name, slot)) for slot in slots]
        types, specs, before = [step.dtypes[slot] for slot in slots], step.node.outputs, []
        after_step, written = f"^{spelling.node(step.name)}", body.written(step)
        if written and not step.dtypes and is_readable(dtype := dtypes.as_dtype(step.variable_type)):
            # A write has no output, so the variable's new value is shown as one.
            read = node_def_pb2.NodeDef(name=f"{name}/read", op="ReadVariableOp")
            read.input.extend([spelling.tensor(step.inputs[0]), after_step])
            read.attr["dtype"].type = step.variable_type
            slots, types, specs, before = [0], [dtype], (Spec(dtype.name, None),), [read]
            inputs = [spelling.output(read.name, "value")]

        is_passed = not (written or step.op in _NOT_PASSED)
        passed = [position for position, dtype in enumerate(types) if is_passed and dtype in _PASSED_TYPES]
        body.tapped |= {
            inputs[position]: spelling.output(name, "output", n) for n, position in enumerate(passed)
        }

        def on_outputs(progress: Progress, values: list[Any]) -> None:
            activation = progress.begin(scope) if is_head else progress.activations[scope]
            given = dict(zip(slots, values, strict=True))
            outputs = [tensor_of(f"{step.node.name}:{i}", spec, given.get(i)) for i, spec in enumerate(specs)]
            for position in passed:
                outputs[slots[position]].is_fixed = False
            is_merge = step.op in ops.MERGES and 1 in given
            operands = progress.inputs(body, [step.inputs[int(given[1])]] if is_merge else step.inputs)
            if step.op in ops.IDENTITIES and operands and not progress.has_written:
                show_as_variable(operands[0], outputs[0])
            progress.has_written |= bool(written)
            progress.tensors.update(((body, (step.name, i)), tensor) for i, tensor in enumerate(outputs))
            progress.report(
                step.node, activation, operands, outputs, [progress.handles.get(v, v) for v in written]
            )
            for position in passed if progress.watch.run.injected else ():
                if outputs[slots[position]].is_injected:
                    values[position] = outputs[slots[position]].value

        return [*before, self._tap(name, inputs or [after_step], types, on_outputs, following, passed)]


def _running_order(steps: Sequence[Step]) -> dict[Step | None, Step]:
    """The step that follows each, unless that depends on values."""
    is_fixed = not any(step.op in ops.SWITCHES for step in steps)
    return dict(zip([None, *steps], steps, strict=False)) if is_fixed else {}


class _FunctionSpelling:
    def __init__(self, body: Body) -> None:
        self._body = body

    def tensor(self, ref: Ref) -> str:
        return self._body.spellings[ref]

    def node(self, name: str) -> str:
        return name

    def output(self, name: str, argument: str, slot: int = 0) -> str:
        return f"{name}:{argument}:{slot}"

    def copy(self, step: Step) -> Any:
        if step.is_seeded:
            raise Unobservable(f"that would change the numbers that the seeded node {step.name} draws")
        return copy_of(step.definition)

    def is_available(self, ref: Ref) -> bool:
        return True


def _alive_after(tap: str, spelling: Spelling) -> list[Any]:
    """Nodes of which the last runs after the tap, even when the tap is in a branch that is not taken.

    The trigger alone would do, but Grappler drops the control edges that a path through it seems to
    imply, and with them what keeps such a branch from running. It follows no path through a Merge.
    """
    trigger = node_def_pb2.NodeDef(name=f"{tap}/trigger", op="ControlTrigger", input=[f"^{tap}"])
    token = node_def_pb2.NodeDef(name=f"{tap}/token", op="Const", input=[f"^{trigger.name}"])
    token.attr["value"].tensor.dtype = token.attr["dtype"].type = dtypes.bool.as_datatype_enum
    merge = node_def_pb2.NodeDef(name=f"{tap}/done", op="Merge")
    merge.input.append(spelling.output(token.name, "output"))
    merge.attr["T"].type, merge.attr["N"].i = dtypes.bool.as_datatype_enum, 1
    return [trigger, token, merge]

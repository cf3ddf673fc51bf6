"""Session graphs and function definitions, read into one form: lists of steps."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorflow.core.framework import node_def_pb2
from tensorflow.python.framework import dtypes as tf_dtypes

from tensordbg.engine.engine import Engine
from tensordbg.graph.node import Callee, Edge, Node, Origin
from tensordbg.runtimes.tensorflow import kernels, ops, records
from tensordbg.runtimes.tensorflow.checking import lookups
from tensordbg.runtimes.tensorflow.distribute import collectives
from tensordbg.runtimes.tensorflow.ordering import in_order
from tensordbg.tensors.view import Spec

# A node's name in its body, and an output slot.
Ref = tuple[str, int]
# The calls that lead to a step, each with the index of the callee taken. Inlining gives every path
# a kernel of its own.
Path = tuple[tuple["Step", int], ...]


@dataclass(eq=False)
class Step:
    name: str
    op: str
    node: Node
    inputs: list[Ref]
    controls: list[str]
    dtypes: list[Any]
    is_stateful: bool
    # Fetched on demand, because a frozen graph's constants hold all its weights.
    load: Callable[[], Any]
    # The bodies that it runs: a call's one, a conditional's branches, a loop's test and body.
    callees: list["Body"] = field(default_factory=list)
    # The version 1 loops that it is in, outermost first.
    loops: tuple[str, ...] = ()
    # It does not run: all that is needed of it is fed.
    is_fed: bool = False
    # Of a collective op: those on the other devices, whose inputs follow its own.
    peers: list["Step"] = field(default_factory=list)

    @functools.cached_property
    def definition(self) -> Any:
        return self.load()

    @property
    def output_loops(self) -> tuple[str, ...]:
        return self.loops[:-1] if self.op in ops.EXITS else self.loops

    @property
    def is_seeded(self) -> bool:
        attributes = self.definition.attr if ops.takes_seed(self.op) else None
        return attributes is not None and bool(attributes["seed"].i or attributes["seed2"].i)

    @property
    def has_effects(self) -> bool:
        """Whether running it twice differs from running it once."""
        is_source = not self.inputs and any(map(is_handle, self.dtypes))
        is_quiet = is_source or ops.reads_variable(self.op)
        return ops.writes_variable(self.op) or (self.is_stateful and not is_quiet)

    @property
    def variable_type(self) -> int:
        """Of the variable that it writes."""
        return int(self.definition.attr["dtype" if "dtype" in self.definition.attr else "T"].type)

    @property
    def is_compiled_call(self) -> bool:
        return bool(self.callees) and (_must_compile(self.definition) or self.callees[0].is_compiled)


@dataclass(eq=False)
class Body:
    name: str
    definition: Any
    graph: int
    # By their names in the definition.
    arguments: dict[str, Node]
    steps: list[Step]
    returns: list[Ref]
    # How the definition spells each tensor.
    spellings: dict[Ref, str]

    @property
    def is_compiled(self) -> bool:
        """By XLA."""
        return _must_compile(self.definition)

    @functools.cached_property
    def needed(self) -> set[str]:
        """The steps that TensorFlow would not prune."""
        by_name = {step.name: step for step in self.steps}
        roots = [*(name for name, _ in self.returns), *self.definition.control_ret.values()]
        return closure(roots, lambda name: sources(by_name[name]) if name in by_name else ())

    def walk(self) -> Iterator["Body"]:
        """Itself and every body that it runs, each once."""
        return iter(closure_in_order([self], lambda body: (c for s in body.steps for c in s.callees)))

    @functools.cached_property
    def as_callee(self) -> Callee:
        nodes = self.arguments | {step.name: step.node for step in self.steps}
        link(self.steps, nodes)
        results = [Edge(nodes[name], slot) for name, slot in self.returns]
        return Callee(list(self.arguments.values()), [step.node for step in self.steps], results)

    def nodes(self) -> list[Node]:
        return shown_nodes(self.steps)


def link(steps: Iterable[Step], nodes: Mapping[str, Node]) -> None:
    """Gives the steps' nodes their edges."""
    for step in steps:
        step.node.inputs = tuple(Edge(nodes[name], slot) for name, slot in step.inputs)
        step.node.controls = tuple(nodes[name] for name in step.controls)
        step.node.callees = tuple(callee.as_callee for callee in step.callees)
        step.node.calls = 1 if step.op in ops.CALLS else None


def is_handle(dtype: Any) -> bool:
    return bool(dtype == tf_dtypes.resource or dtype._is_ref_dtype)


def shown_nodes(steps: Iterable[Step]) -> list[Node]:
    return [step.node for step in steps if step.op not in ops.ROUTING]


def sources(step: Step) -> list[str]:
    return [*(name for name, _ in step.inputs), *step.controls]


def closure_in_order(roots: Iterable[Any], following: Callable[[Any], Iterable[Any]]) -> dict[Any, None]:
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for item in following(pending.pop()):
            if item not in found:
                found[item] = None
                pending.append(item)
    return found


def closure(roots: Iterable[Any], following: Callable[[Any], Iterable[Any]]) -> set[Any]:
    return set(closure_in_order(roots, following))


class Reader:
    def __init__(self, engine: Engine, find_function: Callable[[str], Any]) -> None:
        self._engine = engine
        self._find_function = find_function
        self._bodies: dict[str, Body] = {}

    @staticmethod
    def of_graph(engine: Engine, graph: Any) -> "Reader":
        return Reader(engine, lambda name: graph._get_function(name).cached_definition)

    def step_of(self, op: Any) -> Step:
        origin = records.origin_of(self._engine, op)
        inputs = [(tensor.op.name, tensor.value_index) for tensor in op.inputs]
        node = Node(origin, tuple(map(ops.spec_of, op.outputs)))
        controls = [control.name for control in op.control_inputs]
        dtypes = [tensor.dtype for tensor in op.outputs]
        step = Step(op.name, op.type, node, inputs, controls, dtypes, op._is_stateful, lambda: op.node_def)
        step.callees = self._callees(step)
        return _complete(step, [f"{name}:{slot}" for name, slot in inputs])

    def body(self, name: str) -> Body:
        if name not in self._bodies:
            self._bodies[name] = self._read(name, self._find_function(name))
        return self._bodies[name]

    def _read(self, name: str, definition: Any) -> Body:
        record = self._record(name, definition)
        arguments = {
            argument.name: Node(origin, (spec,), source="argument")
            for argument, (origin, spec) in zip(definition.signature.input_arg, record.arguments, strict=True)
        }
        refs: dict[str, Ref] = {argument: (argument, 0) for argument in arguments}
        shown = {argument: node.name for argument, node in arguments.items()}
        steps = []
        for node_def, (origin, specs) in zip(definition.node_def, record.nodes, strict=True):
            signature = self._signature(node_def.op)
            node_def = _with_defaults(node_def, signature)
            outputs = list(ops.argument_types(signature.output_arg, node_def.attr))
            for slot, (argument, index, _) in enumerate(outputs):
                refs[f"{node_def.name}:{argument}:{index}"] = (node_def.name, slot)
            dtypes = [dtype for _, _, dtype in outputs]
            specs = (*specs, *(Spec(d.base_dtype.name, None) for d in dtypes[len(specs) :]))
            node, load = Node(origin, specs[: len(dtypes)]), functools.partial(_same, node_def)
            steps.append(Step(node_def.name, node_def.op, node, [], [], dtypes, signature.is_stateful, load))
            shown[node_def.name] = node.name
        for step in steps:
            step.inputs = [refs[text] for text in step.definition.input if text[0] != "^"]
            step.controls = [text[1:] for text in step.definition.input if text[0] == "^"]
            step.callees = self._callees(step)
        collectives.join(steps)
        for step in steps:
            _complete(step, [f"{shown[source]}:{slot}" for source, slot in step.inputs])
        returns = [refs[definition.ret[output.name]] for output in definition.signature.output_arg]
        spellings = {ref: text for text, ref in refs.items()}
        return Body(name, definition, record.graph, arguments, in_order(steps), returns, spellings)

    def _record(self, name: str, definition: Any) -> records.FunctionRecord:
        record = records.functions.get(name.encode())
        if record and [origin.op for origin, _ in record.nodes] == [n.op for n in definition.node_def]:
            return record
        # It came in a GraphDef's library.
        graph = self._engine.new_graph_number()
        arguments = [
            (Origin((graph, each.name), "Placeholder"), Spec(tf_dtypes.as_dtype(each.type).name, None))
            for each in definition.signature.input_arg
        ]
        nodes = [(Origin((graph, each.name), each.op), ()) for each in definition.node_def]
        return records.FunctionRecord(graph, arguments, list(nodes), has_seeded_ops=True)

    def _signature(self, op: str) -> Any:
        return ops.definition(op) or self._find_function(op).signature

    def _callees(self, step: Step) -> list[Body]:
        return [self.body(name) for name in callee_names(step.op, lambda: step.definition)]


def _complete(step: Step, input_names: list[str]) -> Step:
    node = step.node
    node.input_names = tuple(input_names)
    node.source = "data" if ops.is_data_source(step.op) else None
    node.attributes = lambda: _attributes(step.load())
    node.lookups = lookups.of_op(step.op)
    if not (step.is_stateful or step.callees or "PyFunc" in step.op or step.op in ops.MERGES):
        node.compute = functools.partial(kernels.compute_step, step)
    return step


def callee_attributes(op: str, definition: Any) -> list[Any]:
    """The `NameAttrList`s that name a step's callees, in the order of `Step.callees`."""
    attributes = definition.attr
    if op in ops.CASES:
        return list(attributes["branches"].list.func)
    names = (
        ["f"] if op in ops.CALLS else ["then_branch", "else_branch"] if op in ops.IFS else ["cond", "body"]
    )
    return [attributes[name].func for name in names]


def callee_names(op: str, load: Callable[[], Any]) -> list[str]:
    if op in ops.CALLS | ops.IFS | ops.CASES | ops.WHILES:
        return [function.name for function in callee_attributes(op, load())]
    return [] if ops.definition(op) else [op]


def redirect(step: Step, node_def: Any, names: list[str]) -> None:
    """Makes a copy of the step's definition call other functions."""
    if ops.definition(step.op) is None:
        node_def.op = names[0]
        return
    for function, name in zip(callee_attributes(step.op, node_def), names, strict=True):
        function.name = name


def copy_of(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _with_defaults(node_def: Any, signature: Any) -> Any:
    missing = [a for a in signature.attr if a.name not in node_def.attr and a.HasField("default_value")]
    if missing:
        node_def = copy_of(node_def)
        for attribute in missing:
            node_def.attr[attribute.name].CopyFrom(attribute.default_value)
    return node_def


def _same(node_def: node_def_pb2.NodeDef) -> node_def_pb2.NodeDef:
    return node_def


def _attributes(node_def: Any) -> dict[str, object]:
    names = sorted(name for name in node_def.attr if name[0] != "_" and name != "config_proto")
    return {name: ops.readable(node_def.attr[name]) for name in names}


def _must_compile(definition: Any) -> bool:
    return "_XlaMustCompile" in definition.attr and bool(definition.attr["_XlaMustCompile"].b)

"""What Dynamo has traced, as nodes for the source index. They are the script's calls, such as `linear`."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from torch._dynamo import output_graph

from tensordbg.engine import naming
from tensordbg.engine.engine import Engine
from tensordbg.engine.positions import Owner
from tensordbg.graph.node import Edge, Node, Origin
from tensordbg.graph.site import Place
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch import ops, tensors
from tensordbg.tensors.view import Spec

_PLACES = "_tensordbg_places"
_STEP = re.compile(r"\['(\w+)'\]|\.(\w+)|\[(\d+)\]")


def install(engine: Engine, note: Callable[[list[Node]], None], wrap: Callable[[Any, Any, Any], Any]) -> None:
    """`wrap` takes a graph, its nodes' places and its compiled form, and gives what is to be called."""
    create, compile_ = output_graph.SubgraphTracer.create_node, output_graph.OutputGraph.call_user_compiler
    guard = engine.observer.guard

    def note_places(graph: Any, node: Any) -> None:
        # Not in the node's `meta`, which is saved, and is part of the key of Inductor's cache.
        vars(graph).setdefault(_PLACES, {})[node] = tuple(_places(engine, graph.current_tx))

    @replaces(output_graph.SubgraphTracer, "create_node")
    def create_and_note(self: Any, *args: Any, **kwargs: Any) -> Any:
        node = create(self, *args, **kwargs)
        engine.build_guard.call(note_places, self.output_graph, node)
        return node

    @replaces(output_graph.OutputGraph, "call_user_compiler")
    def note_and_compile(self: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
        guard.call(lambda: note(_read(engine, gm.graph, getattr(self, _PLACES, {}))))
        compiled = compile_(self, gm, *args, **kwargs)
        return engine.checks.guard.call(wrap, gm, getattr(self, _PLACES, {}), compiled) or compiled


def name_of(traced: Any) -> tuple[str, str]:
    """Its op, and the name of an argument."""
    if traced.op != "placeholder":
        return str(getattr(traced.target, "__name__", traced.target)), ""
    source = getattr(traced.meta.get("grapharg"), "source", None)
    return "argument", (source and ".".join(_steps(source.name))) or traced.name


def _steps(path: str | Callable[[], str]) -> list[str]:
    """From such as L['self']._modules['linear']._parameters['weight']."""
    found = ("".join(groups) for groups in _STEP.findall(path() if callable(path) else path))
    return [step for step in found if step not in ("_modules", "_parameters", "_buffers", "_orig_mod")]


def _places(engine: Engine, translator: Any) -> Iterator[Place]:
    while translator:
        code, instruction = translator.f_code, getattr(translator, "current_instruction", None)
        where = instruction and instruction.positions
        if where and where.lineno and engine.positions.owner(code.co_filename) is not Owner.HIDDEN:
            yield engine.positions.at(code, where).place
        translator = getattr(translator, "parent", None)


def _read(engine: Engine, graph: Any, places: dict[Any, tuple[Place, ...]]) -> list[Node]:
    number, repeats, nodes = engine.new_graph_number(), naming.Repeats(), dict[Any, Node]()
    for traced in graph.nodes:
        outputs = tuple(map(_spec, ops.tensors_in(traced.meta.get("example_value"))))
        if not outputs:
            continue
        (op, argument), stack = name_of(traced), places.get(traced, ())
        path, kind = next(reversed(traced.meta.get("nn_module_stack", {}).values()), ("", None))
        scope = ".".join(_steps(path)[1:]) or getattr(kind, "__name__", "") or naming.function_scope(stack)
        name = repeats.unique(argument or naming.node_name(op, scope, "forward", None))
        node = nodes[traced] = Node(Origin((number, name), op, () if argument else stack), outputs)
        node.source = "argument" if argument else None
        node.inputs = tuple(Edge(nodes[each], 0) for each in traced.all_input_nodes if each in nodes)
    return list(nodes.values())


def _spec(tensor: Any) -> Spec:
    """Asking a symbolic size for its value would fix it in the compiled code."""
    return Spec(tensors.dtype_of(tensor), tuple(size if type(size) is int else None for size in tensor.shape))

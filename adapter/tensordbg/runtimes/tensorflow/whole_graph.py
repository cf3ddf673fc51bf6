"""A session's graph in the source index: all of its nodes, with the shapes that the feeds give them.

Looking at the values would take a copy of the graph that rounds differently. So Grappler infers
the shapes. A `tf.Graph` would do too, but uses up numbers that end up in the names of saved functions.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tensorflow.core.framework import graph_pb2
from tensorflow.core.protobuf import meta_graph_pb2
from tensorflow.python.framework import errors, tensor_shape
from tensorflow.python.grappler import item

from tensordbg.engine.engine import Engine
from tensordbg.engine.indexing.observations import GraphObservation
from tensordbg.graph.node import Node
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.bodies import Reader, Ref, Step, closure, link, sources
from tensordbg.tensors.view import Shape, Spec

# A script that adds to its graph at each step would otherwise pay at each.
_MOST_INFERENCES = 64
# A larger constant is no shape, and need not be copied.
_LARGEST_CONSTANT = 64


class WholeGraph:
    def __init__(self, engine: Engine, graph: Any) -> None:
        self._observer = engine.observer
        self._graph = graph
        self._reader = Reader.of_graph(engine, graph)
        self._steps: dict[str, Step] = {}
        self._nodes: dict[str, Node] = {}
        self._inferences = 0
        self.observation: GraphObservation | None = None

    @staticmethod
    def of(engine: Engine, graph: Any) -> "WholeGraph":
        # On the graph, because it refers to the graph and must not keep it alive.
        whole: WholeGraph = getattr(graph, "_tensordbg_whole", None) or WholeGraph(engine, graph)
        graph._tensordbg_whole = whole
        return whole

    def observe(self, fed: Mapping[Ref, Shape], ends: Sequence[str]) -> None:
        added = {op.name: self._reader.step_of(op) for op in self._graph.get_operations()[len(self._steps) :]}
        self._steps |= added
        self._nodes |= {name: step.node for name, step in added.items()}
        link(added.values(), self._nodes)
        self.observation = self._observer.add_graph([step.node for step in added.values()], self.observation)
        is_open = any(not _is_known(self._nodes[name].outputs[slot].shape) for name, slot in fed)
        if is_open and self._inferences < _MOST_INFERENCES:
            self._inferences += 1
            fed_names = {name for name, _ in fed}
            running = closure(ends, lambda name: () if name in fed_names else sources(self._steps[name]))
            steps = [step for name, step in self._steps.items() if name in running or name in fed_names]
            self._observer.index.measure(self.observation, self._infer(steps, fed))

    def _infer(self, steps: Sequence[Step], fed: Mapping[Ref, Shape]) -> dict[Node, list[Spec]]:
        definition, names = graph_pb2.GraphDef(versions=self._graph.graph_def_versions), dict[Ref, Ref]()
        for number, step in enumerate(steps):
            refs = [(step.name, slot) for slot in range(len(step.dtypes))]
            if (
                _is_inferred(step)
                and fed.keys().isdisjoint(refs)
                and all(ref in names for ref in step.inputs)
            ):
                inputs = ["{}:{}".format(*names[ref]) for ref in step.inputs]
                attributes = {name: value for name, value in step.load().attr.items() if name[0] != "_"}
                definition.node.add(name=f"n{number}", op=step.op, input=inputs, attr=attributes)
                names |= {ref: (f"n{number}", ref[1]) for ref in refs}
                continue
            for ref, dtype, spec in zip(refs, step.dtypes, step.node.outputs, strict=True):
                names[ref] = (f"n{number}/{ref[1]}", 0)
                # Grappler does not trust a placeholder's own shape.
                given = definition.node.add(name=f"{names[ref][0]}/given", op="Placeholder")
                given.attr["shape"].shape.unknown_rank = True
                node = definition.node.add(name=names[ref][0], op="EnsureShape", input=[given.name])
                given.attr["dtype"].type = node.attr["T"].type = dtype.base_dtype.as_datatype_enum
                node.attr["shape"].shape.CopyFrom(
                    tensor_shape.TensorShape(fed.get(ref, spec.shape)).as_proto()
                )
        shapes = _shapes_in(definition, names)
        return {
            step.node: [
                _refined(spec, shapes[step.name, slot]) for slot, spec in enumerate(step.node.outputs)
            ]
            for step in (steps if shapes else ())
        }


def _is_inferred(step: Step) -> bool:
    """Any other node stands as a placeholder of the shape that the graph has for it."""
    if step.op == "Const":
        return math.prod(size or 0 for size in step.node.outputs[0].shape or ()) <= _LARGEST_CONSTANT
    is_plain = not (step.callees or step.op in ops.ROUTING | ops.MERGES or ops.writes_variable(step.op))
    is_open = any(not _is_known(spec.shape) or "int" in spec.dtype for spec in step.node.outputs)
    has_refs = any(dtype._is_ref_dtype or ops.is_opaque(dtype) for dtype in step.dtypes)
    return is_plain and is_open and not has_refs and bool(step.inputs)


def _shapes_in(definition: Any, names: Mapping[Ref, Ref]) -> dict[Ref, Shape]:
    """Empty if the feeds do not fit, which the run is about to find as well."""
    model = meta_graph_pb2.MetaGraphDef(graph_def=definition)
    model.collection_def["train_op"].node_list.value.extend(node.name for node in definition.node)
    try:
        found = item.Item(model).GetOpProperties()
    except (errors.OpError, ValueError):
        return {}
    shapes: dict[Ref, Shape] = {}
    for ref, (name, slot) in names.items():
        shape = found[name][slot].shape if slot < len(found.get(name, ())) else None
        is_known = shape is not None and not shape.unknown_rank
        shapes[ref] = tuple(None if d.size < 0 else d.size for d in shape.dim) if shape and is_known else None
    return shapes


def _is_known(shape: Shape) -> bool:
    return shape is not None and None not in shape


def _refined(spec: Spec, shape: Shape) -> Spec:
    if shape is None or spec.shape is None:
        return Spec(spec.dtype, spec.shape if shape is None else shape)
    return Spec(spec.dtype, tuple(b if a is None else a for a, b in zip(spec.shape, shape, strict=True)))

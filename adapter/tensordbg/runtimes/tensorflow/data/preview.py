"""Reads a copy of a pipeline in a session of its own, which shares no state and can be cancelled."""

import queue
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import graph_pb2
from tensorflow.python.data.util import nest, structure
from tensorflow.python.framework import c_api_util
from tensorflow.python.framework import ops as tf_ops

from tensordbg.engine.engine import Engine
from tensordbg.engine.ports import NoPreview, Preview
from tensordbg.runtimes.tensorflow import hidden_nodes, open_sessions, ops
from tensordbg.runtimes.tensorflow.bodies import closure
from tensordbg.runtimes.tensorflow.data import isolation, iterators, stages
from tensordbg.runtimes.tensorflow.session_copy import fetch_unseen

v1, raw = tf.compat.v1, tf.raw_ops
_POLLING_SECONDS = 0.05
_CONFIGURATION = v1.ConfigProto(
    device_count={"GPU": 0}, use_per_session_threads=True, allow_soft_placement=True
)


class _Copy(NamedTuple):
    graph: Any
    # The name of the dataset's tensor in it.
    output: str
    # Run first: the initializers of lookup tables, with the values of placeholders.
    initializers: list[str]
    feeds: dict[str, Any]


def read(engine: Engine, source: Any, count: int) -> Preview:
    iterator = getattr(source, "_iterator", source) if isinstance(source, stages.ITERATORS) else None
    tensor = source._variant_tensor if iterator is None else iterator._iterator_resource
    is_symbolic = isinstance(tensor, tf_ops.SymbolicTensor)
    if is_symbolic and tensor.graph.building_function:
        raise NoPreview("It is being traced into a function. Preview it outside of that.")
    session = open_sessions.session_of(tensor.graph) if is_symbolic else None
    dataset = source if iterator is None else iterators.dataset_of(iterator, session)
    if dataset is None:
        raise NoPreview("It is not known which dataset this iterator reads. Preview that dataset.")
    try:
        with engine.frameworks.inspecting():
            copy = _of_graph(dataset, session) if is_symbolic else _of_eager(dataset)
            if effect := isolation.isolate(copy.graph):
                raise NoPreview(f"It cannot be read without side effects: {effect}.")
            state = None if iterator is None else _position(tensor, session)
    except tf.errors.OpError as error:
        raise NoPreview(f"It cannot be copied: {_reason(error)}") from None
    elements, failure = _run(engine, copy, dataset.element_spec, state, count)
    with engine.frameworks.inspecting():
        return Preview(
            [nest.map_structure_up_to(dataset.element_spec, _as_tensor, each) for each in elements],
            _remark(copy, state),
            failure,
        )


def _of_eager(dataset: Any) -> _Copy:
    serialized = raw.DatasetToGraphV2(input_dataset=dataset._variant_tensor, external_state_policy=1)
    graph = graph_pb2.GraphDef.FromString(serialized.numpy())
    [result] = (node for node in graph.node if node.op == "_Retval")
    graph.node.remove(result)
    return _Copy(graph, result.input[0] if ":" in result.input[0] else f"{result.input[0]}:0", [], {})


def _of_graph(dataset: Any, session: Any) -> _Copy:
    tensor, feeds = dataset._variant_tensor, iterators.feeds_in(session)

    def needed(roots: Iterable[Any]) -> set[Any]:
        return closure(
            roots, lambda op: [*(each.op for each in op.inputs if each.name not in feeds), *op.control_inputs]
        )

    own = needed([tensor.op])
    tables = [
        getattr(each, "op", each) for each in tensor.graph.get_collection(v1.GraphKeys.TABLE_INITIALIZERS)
    ]
    tables = [each for each in tables if any("Table" in op.type for op in needed([each]) & own)]
    used = needed([tensor.op, *tables])
    fed = {each for op in used for each in op.inputs if each.name in feeds}
    if unfed := [op.name for op in used if op.type in ops.PLACEHOLDERS]:
        raise NoPreview(
            f"It needs a value for {unfed[0]}. Preview it once its iterator has been initialized."
        )
    graph = graph_pb2.GraphDef(node=[op.node_def for op in used], versions=tensor.graph.graph_def_versions)
    for each in fed:
        graph.node.add(name=each.op.name, op="Placeholder").attr["dtype"].type = each.dtype.as_datatype_enum
    for node in graph.node:
        node.attr.pop("_class", None)
    definitions = {name: each.cached_definition for name, each in tensor.graph._functions.items()}
    called = closure(
        _functions_in(graph.node),
        lambda name: _functions_in(definitions[name].node_def) if name in definitions else (),
    )
    graph.library.function.extend(definitions[name] for name in called if name in definitions)
    return _Copy(
        graph, tensor.name, [each.name for each in tables], {each.name: feeds[each.name] for each in fed}
    )


def _functions_in(nodes: Iterable[Any]) -> list[str]:
    """And the ops, since a call may have its function's name for an op."""
    found = []
    for node in nodes:
        found += [
            node.op,
            *(f.name for each in node.attr.values() for f in (each.func, *each.list.func) if f.name),
        ]
    return found


def _position(handle: Any, session: Any) -> bytes | None:
    """What a checkpoint of the iterator would hold. None before it has begun."""
    if session is None:
        state = raw.SerializeIterator(resource_handle=handle, external_state_policy=1)
        return bytes(tf.io.serialize_tensor(state).numpy())
    if isinstance(session, str):
        return None
    if not hasattr(handle, "_tensordbg_position"):
        name, added = f"{hidden_nodes.PREFIX}{hidden_nodes.new_number()}/position", graph_pb2.GraphDef()
        added.node.add(name=name, op="SerializeIterator", input=[handle.name]).attr[
            "external_state_policy"
        ].i = 1
        text = added.node.add(name=f"{name}/text", op="SerializeTensor", input=[name])
        text.attr["T"].type = tf.variant.as_datatype_enum
        [operation] = hidden_nodes.add(handle.graph, added.node, [], [text.name])
        handle._tensordbg_position = c_api_util.tf_output(operation, 0)
    session._extend_graph()
    try:
        return bytes(np.asarray(fetch_unseen(session, [handle._tensordbg_position])[0]).item())
    except tf.errors.FailedPreconditionError:
        return None


def _run(engine: Engine, copy: _Copy, spec: Any, state: bytes | None, count: int) -> tuple[list[Any], str]:
    with tf.Graph().as_default() as graph:
        v1.import_graph_def(copy.graph, name="")
        flat = {
            "output_types": structure.get_flat_tensor_types(spec),
            "output_shapes": structure.get_flat_tensor_shapes(spec),
        }
        handle = raw.IteratorV2(shared_name="", container="", name="tensordbg", **flat)
        steps = [
            copy.initializers,
            raw.MakeIterator(dataset=graph.get_tensor_by_name(copy.output), iterator=handle),
        ]
        if state is not None:
            steps.append(
                raw.DeserializeIterator(
                    resource_handle=handle, serialized=tf.io.parse_tensor(state, tf.variant)
                )
            )
        element = structure.from_compatible_tensor_list(spec, raw.IteratorGetNext(iterator=handle, **flat))
        if any(isinstance(each, tf.data.Dataset) for each in tf.nest.flatten(element)):
            raise NoPreview("Its elements are datasets. Preview it after flat_map.")
    session, elements, endings = (
        v1.Session(graph=graph, config=_CONFIGURATION),
        list[Any](),
        queue.SimpleQueue[str](),
    )

    def work() -> None:
        ending = ""
        try:
            with engine.looking():
                for step in steps:
                    session.run(step, copy.feeds)
                elements.extend(session.run(element) for _ in range(count))
        except tf.errors.OutOfRangeError:
            pass
        except Exception as error:
            ending = f"Reading it raised {type(error).__name__}: {_reason(error)}"
        endings.put(ending)

    engine.host.spawn(work)
    try:
        while True:
            try:
                return elements, endings.get(timeout=_POLLING_SECONDS)
            except queue.Empty:
                continue
    finally:
        # This cancels what is running, and may have to wait for it.
        engine.host.spawn(session.close)


def _reason(error: Exception) -> str:
    """Without the traces that TensorFlow puts around it."""
    text = re.split(r"\n\s*\[\[|\nOriginal stack", getattr(error, "message", str(error)))[0]
    last = text.strip().split("\n")[-1]
    is_resource = re.search(
        r"Resource \S+ does not exist|Could not find variable|Container \S+ does not exist", text
    )
    return (
        "it reads a variable or a table of the script's, which a copy cannot reach." if is_resource else last
    )


def _remark(copy: _Copy, state: bytes | None) -> str:
    used = {node.op for node in copy.graph.node} | {
        n.op for f in copy.graph.library.function for n in f.node_def
    }
    if any(ops.takes_seed(op) for op in used if ops.definition(op)):
        return "It has random ops, which draw other numbers here than they will for the script."
    is_shuffled = state is None and any(op.startswith(("Shuffle", "RandomDataset")) for op in used)
    return "It is shuffled, so the script may get another order." * is_shuffled


def _as_tensor(value: Any) -> Any:
    if isinstance(value, v1.ragged.RaggedTensorValue):
        return tf.RaggedTensor.from_nested_row_splits(value.flat_values, value.nested_row_splits)
    if isinstance(value, v1.SparseTensorValue):
        return tf.SparseTensor.from_value(value)
    return value if value is None else tf.constant(value)

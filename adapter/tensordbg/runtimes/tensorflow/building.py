"""Notes where each op comes from as a graph is built. Never changes the graph."""

import weakref
from collections.abc import Sequence
from typing import Any

from tensorflow.python.data.ops import structured_function
from tensorflow.python.eager import lift_to_graph
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.framework import func_graph
from tensorflow.python.framework import ops as tf_ops

from tensordbg.engine.checking import glances
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import failure_while_building
from tensordbg.engine.origins import Mark
from tensordbg.graph.node import Origin
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow import ops, records
from tensordbg.runtimes.tensorflow.records import FunctionRecord, building

_BOUNDARY = Mark(is_boundary=True)
# Ties each record's life to its function's.
_owners: "weakref.WeakKeyDictionary[Any, FunctionRecord]" = weakref.WeakKeyDictionary()


def install(engine: Engine) -> None:
    guard = engine.build_guard
    create_op = tf_ops.Graph._create_op_internal
    from_func_graph = atomic_function.from_func_graph
    wrap_dataset_function = structured_function.StructuredFunctionWrapper.__init__
    engine.origins.mark(func_graph.func_graph_from_py_func.__code__, lambda frame: _BOUNDARY)

    @replaces(tf_ops.Graph, "_create_op_internal")
    def create_and_note(graph: Any, op_type: str, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            op = create_op(graph, op_type, inputs, *args, **kwargs)
        except ValueError as error:
            guard.call(_note_failure, engine, error, op_type, inputs)
            raise
        guard.call(_note_op, engine, op)
        return op

    @replaces(atomic_function, "from_func_graph")
    def define_and_note(name: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        function = from_func_graph(name, graph, *args, **kwargs)
        guard.call(_note_function, engine, function, graph)
        return function

    @replaces(structured_function.StructuredFunctionWrapper, "__init__")
    def trace_for_dataset(*args: Any, **kwargs: Any) -> None:
        outer, building.is_for_dataset = building.is_for_dataset, True
        try:
            wrap_dataset_function(*args, **kwargs)
        finally:
            building.is_for_dataset = outer

    _follow_copies("_copy_non_source")
    _follow_copies("_copy_source")


def _follow_copies(name: str) -> None:
    """Pruning a graph copies its ops, and a copy comes from where its original did."""
    copy = getattr(lift_to_graph, name)

    @replaces(lift_to_graph, name)
    def copy_and_note(*args: Any, **kwargs: Any) -> Any:
        source = args[0] if args else kwargs.get("op", kwargs.get("s"))
        building.copied = getattr(source, "op", source)
        try:
            return copy(*args, **kwargs)
        finally:
            building.copied = None


def _note_op(engine: Engine, op: Any) -> None:
    record = records.graph_record(engine, op.graph)
    if building.copied is not None and op.type in (building.copied.type, "Placeholder"):
        origin = records.origin_of(engine, building.copied)
        record.origins[op.name] = (
            origin if origin.op == op.type else Origin(origin.key, op.type, origin.stack)
        )
    elif building.is_for_dataset:
        stack = glances.places(engine.positions, glances.glance(engine.positions))
        record.origins[op.name] = Origin((record.number, op.name), op.type, stack)
        engine.building.note_unobservable_node(op.name, op.type, "a function of a tf.data pipeline")
    elif building.copied is None and not engine.thread.is_looking:
        record.origins[op.name] = engine.building.note_node((record.number, op.name), op.type)


def _note_function(engine: Engine, function: Any, graph: Any) -> None:
    engine.origins.end_trace()
    argument_ops = {tensor.op for tensor in graph.inputs}
    body = [op for op in graph.get_operations() if op not in argument_ops]
    callees = (records.functions.get(callee.name) for callee in function.children)
    record = FunctionRecord(
        records.graph_record(engine, graph).number,
        [(records.origin_of(engine, tensor.op), ops.spec_of(tensor)) for tensor in graph.inputs],
        [(records.origin_of(engine, op), tuple(map(ops.spec_of, op.outputs))) for op in body],
        has_seeded_ops=any(ops.takes_seed(op.type) for op in body)
        or any(callee is None or callee.has_seeded_ops for callee in callees),
    )
    _owners[function] = records.functions[function.name] = record


def _note_failure(engine: Engine, error: ValueError, op_type: str, inputs: Sequence[Any]) -> None:
    """An op whose inputs' shapes do not fit fails before there is a node, let alone a run."""
    thread, stack = engine.thread, tuple(engine.origins.capture().stack)
    failed = Origin((engine.new_graph_number(), op_type), op_type, stack, thread.pass_, thread.forward)
    failed.replica = thread.replica
    given = [
        (records.origin_of(engine, t.op), [*map(ops.spec_of, t.op.outputs)], t.value_index) for t in inputs
    ]
    failure_while_building(engine, failed, given).attach(error)

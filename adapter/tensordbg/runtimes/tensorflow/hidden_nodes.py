"""Adds nodes to a session's graph that the script never sees, saves or exports.

A session can only run nodes of its own graph, and only those share its variables. So ours go into
the graph's C half, and each way in which Python reads that half is made to leave them out.
"""

import functools
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorflow.core.framework import graph_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import c_api_util
from tensorflow.python.framework import ops as tf_ops

from tensordbg.runtimes.patching import replaces

PREFIX = "tensordbg_copy"
new_number = itertools.count().__next__


@dataclass
class _Extension:
    # The script's ops that ours depend on. TensorFlow crashes if asked what follows one of these.
    borrowed: set[str] = field(default_factory=set)
    # By tensor name, or by "^" and an op's name: the script's ops that follow it.
    followers: dict[str, list[str]] = field(default_factory=dict)
    version: int = -1


_extended: "weakref.WeakKeyDictionary[Any, _Extension]" = weakref.WeakKeyDictionary()


def add(graph: Any, nodes: Sequence[Any], functions: Sequence[Any], wanted: Sequence[str]) -> list[Any]:
    """Returns the C operations with the wanted names."""
    _hide_from_python()
    borrowed = _extended.setdefault(graph, _Extension()).borrowed
    addition = graph_pb2.GraphDef(node=nodes, versions=graph.graph_def_versions)
    addition.library.function.extend(functions)
    options = c_api_util.ScopedTFImportGraphDefOptions()
    for text in {text for node in nodes for text in node.input if not text.lstrip("^").startswith(PREFIX)}:
        borrowed.add(text.lstrip("^").partition(":")[0])
        if text.startswith("^"):
            op = graph.get_operation_by_name(text[1:])
            c_api.TF_ImportGraphDefOptionsRemapControlDependency(options.options, op.name, op._c_op)
        else:
            tensor = graph.get_tensor_by_name(text)
            c_api.TF_ImportGraphDefOptionsAddInputMapping(
                options.options, tensor.op.name, tensor.value_index, tensor._as_tf_output()
            )
    for name in wanted:
        c_api.TF_ImportGraphDefOptionsAddReturnOperation(options.options, name)
    with (
        graph._mutation_lock(),
        graph._c_graph.get() as c_graph,
        c_api_util.tf_buffer(addition.SerializeToString()) as serialized,
    ):
        imported = c_api.TF_GraphImportGraphDefWithResults(c_graph, serialized, options.options)
    results = c_api_util.ScopedTFImportGraphDefResults(imported)
    return list(c_api.TF_ImportGraphDefResultsReturnOperations(results.results))


def _followers(op: Any, key: str) -> list[Any] | None:
    """None if TensorFlow can be asked."""
    graph = op.graph
    extension = _extended.get(graph)
    if extension is None or op.name not in extension.borrowed:
        return None
    if extension.version != graph.version:
        extension.followers, extension.version = {}, graph.version
        for each in graph.get_operations():
            for source in [*(t.name for t in each.inputs), *(f"^{c.name}" for c in each.control_inputs)]:
                extension.followers.setdefault(source, []).append(each.name)
    return [graph.get_operation_by_name(name) for name in extension.followers.get(key, [])]


@functools.cache
def _hide_from_python() -> None:
    consumers, control_outputs = tf_ops.SymbolicTensor.consumers, tf_ops.Operation._control_outputs.fget
    as_graph_def, new_operations = tf_ops.Graph._as_graph_def, tf_ops.Graph.new_operations

    @replaces(tf_ops.SymbolicTensor, "consumers")
    def consumers_but_ours(tensor: Any) -> Any:
        found = _followers(tensor.op, tensor.name)
        return consumers(tensor) if found is None else found

    def control_outputs_but_ours(op: Any) -> Any:
        found = _followers(op, f"^{op.name}")
        return control_outputs(op) if found is None else found

    tf_ops.Operation._control_outputs = property(control_outputs_but_ours)

    @replaces(tf_ops.Graph, "new_operations")
    def new_operations_but_ours(graph: Any) -> list[Any]:
        return [op for op in new_operations(graph) if not c_api.TF_OperationName(op).startswith(PREFIX)]

    @replaces(tf_ops.Graph, "_as_graph_def")
    def as_graph_def_but_ours(
        graph: Any, from_version: Any = None, add_shapes: bool = False, use_pybind11_proto: bool = False
    ) -> Any:
        return as_graph_def(graph, from_version, add_shapes, use_pybind11_proto or graph in _extended)

    @replaces(c_api, "TF_GraphToGraphDefPybind")
    def read_but_ours(c_graph: Any) -> Any:
        with c_api_util.tf_buffer() as serialized:
            c_api.TF_GraphToGraphDef(c_graph, serialized)
            definition = graph_pb2.GraphDef.FromString(c_api.TF_GetBuffer(serialized))
        _remove(definition.node, [node.name for node in definition.node])
        functions = definition.library.function
        _remove(functions, [function.signature.name for function in functions])
        return definition


def _remove(items: Any, names: list[str]) -> None:
    for index in reversed(range(len(names))):
        if names[index].startswith(PREFIX):
            del items[index]

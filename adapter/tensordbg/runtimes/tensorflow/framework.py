"""What the engine may ask about TensorFlow's objects."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.client.session import SessionInterface
from tensorflow.python.distribute.values import DistributedValues
from tensorflow.python.eager import context, record
from tensorflow.python.framework import ops as tf_ops
from tensorflow.python.util import nest

from tensordbg.engine.engine import Engine
from tensordbg.engine.ports import Compound, Framework, Kernels, Model, Preview, Stage
from tensordbg.graph.node import Symbol
from tensordbg.graph.run import Execution, Tensor
from tensordbg.runtimes.tensorflow import open_sessions, ops, records
from tensordbg.runtimes.tensorflow.data import preview, stages
from tensordbg.runtimes.tensorflow.distribute import values as distributed
from tensordbg.tensors.device import Library
from tensordbg.tensors.view import Spec, TensorView, view_of_array, write_through

_COMPOSITES = (tf.SparseTensor, tf.RaggedTensor, tf.IndexedSlices)
_TENSORS = (tf.Tensor, tf.Variable, DistributedValues, *_COMPOSITES)
_OP_MODULES = ("tensorflow.python.ops.", "tensorflow.python.framework.constant_op")
_COMPAT_ADVICE = (
    "This script is written for TensorFlow 1. In place of `import tensorflow as tf`, write:\n"
    "    import tensorflow.compat.v1 as tf\n"
    "    tf.disable_v2_behavior()"
)


LIBRARY = Library(
    tf.experimental.numpy,
    # Unlike numpy(), this does not copy what is on the host already.
    to_host=lambda tensor: np.asarray(tensor._numpy()),
    widen=lambda tensor, kind: tf.cast(tensor, f"{kind}64"),
    gather=lambda tensor, indices: tf.gather_nd(tensor, np.stack(indices, axis=-1)),
)


class TensorFlow(Framework):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def is_tensor_type(self, kind: type) -> bool:
        return issubclass(kind, _TENSORS)

    def view(self, tensor: Any) -> TensorView:
        with self.inspecting():
            if isinstance(tensor, DistributedValues):
                return distributed.view(tensor, self.view)
            if isinstance(tensor, tf.Variable):
                return self._view_variable(tensor)
            if isinstance(tensor, _COMPOSITES):
                return _view_composite(tensor)
            return _view_dense(tensor)

    def symbol(self, tensor: Any) -> Symbol | Compound | None:
        if isinstance(tensor, tf_ops.SymbolicTensor):
            return records.symbol_of(self._engine, tensor)
        is_distributed = isinstance(tensor, DistributedValues)
        if not (is_distributed or isinstance(tensor, _COMPOSITES)) or isinstance(tensor, tf.Variable):
            return None
        kind, pieces = type(tensor), tensor._values if is_distributed else (tensor,)
        parts = tf.nest.flatten(pieces, expand_composites=True)
        if not parts or not all(isinstance(part, tf_ops.SymbolicTensor) for part in parts):
            return None
        structure = tf.nest.map_structure(tf.type_spec_from_value, pieces)

        def assemble(values: Sequence[object]) -> object:
            with self.inspecting():
                eager = [tf.convert_to_tensor(value) for value in values]
                packed = tf.nest.pack_sequence_as(structure, eager, expand_composites=True)
                return kind(packed) if is_distributed else packed[0]

        symbols = tuple(records.symbol_of(self._engine, part) for part in parts)
        return Compound(symbols[0].name, _composite_spec(pieces[0]), symbols, assemble)

    def is_model_type(self, kind: type) -> bool:
        return issubclass(kind, tf.Module)

    def model(self, value: Any) -> Model:
        return Model(type(value).__name__, public_parts(value, (tf.Module, tf.Variable)))

    def kernels(self, op: str) -> Kernels:
        # `OpKernel::Compute` comes after its two destructors.
        return Kernels(r"_ZN10tensorflow\d+(ThreadPool|BaseGPU)Device7ComputeEPNS_8OpKernelE\w*", virtual=2)

    def is_dataset_type(self, kind: type) -> bool:
        return issubclass(kind, stages.KINDS)

    def stage(self, dataset: Any) -> Stage:
        return stages.stage_of(dataset)

    def preview(self, dataset: Any, count: int) -> Preview:
        return preview.read(self._engine, dataset, count)

    def is_symbolic(self, value: object) -> bool:
        kind = type(value)
        if issubclass(kind, tf.Variable):
            return _is_graph_variable(distributed.primary(value)) or self.is_building()
        is_tensor = issubclass(kind, _TENSORS) and self.symbol(value) is not None
        return (is_tensor or issubclass(kind, tf.Operation)) and not records.building.is_for_dataset

    def is_building(self) -> bool:
        return not context.executing_eagerly() and not records.building.is_for_dataset

    def makes_nodes(self, used: object) -> bool:
        module = getattr(used, "__module__", None) if callable(used) else None
        is_op = isinstance(module, str) and module.startswith(_OP_MODULES)
        return self.is_building() and (is_op or used is tf.distribute.Strategy.run)

    def runs_graphs(self, value: object) -> bool:
        kind = type(value)
        return issubclass(kind, SessionInterface) or kind.__module__.endswith(".monitored_session")

    def variable(self, value: Any) -> object | None:
        if not isinstance(value := distributed.primary(value), tf.Variable):
            return None
        if _is_graph_variable(value):
            return records.origin_of(self._engine, value.op).key
        return value.handle._id  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def inspecting(self) -> Iterator[None]:
        with self._engine.looking(), record.stop_recording(), contextlib.ExitStack() as stack:
            if tf_ops.inside_function():
                stack.enter_context(tf.init_scope())
            stack.enter_context(context.eager_mode())
            yield

    def like(self, tensor: Any, elements: Any) -> object:
        return tf.constant(elements, tensor.dtype)

    def overwrite(self, record: Tensor, elements: Any) -> bool:
        return write_through(self._own_memory(record.value), elements)

    def is_variables_memory(self, execution: Execution) -> bool:
        return execution.node.op == "ReadVariableOp" or bool(execution.written)

    def may_share_memory(self, tensor: Any, other: Any) -> bool:
        if not isinstance(other, tf_ops.EagerTensor) or ops.is_opaque(other.dtype):
            return super().may_share_memory(tensor, other)
        return super().may_share_memory(self._own_memory(tensor).elements, self._own_memory(other).elements)

    def _own_memory(self, tensor: Any) -> TensorView:
        """A scalar is otherwise read as a copy."""
        return self.view(tf.reshape(tensor, [-1]))

    def explain(self, error: BaseException) -> str | None:
        if isinstance(error, RuntimeError) and "not compatible with eager execution" in str(error):
            return _COMPAT_ADVICE
        missing = re.search(r"module '(tensorflow[\w.]*)' has no attribute '(\w+)'", str(error))
        if not isinstance(error, AttributeError) or not missing:
            return None
        owner = tf.compat.v1
        for name in [*missing[1].replace("._api.v2", "").split(".")[1:], missing[2]]:
            owner = getattr(owner, name, None)
        return _COMPAT_ADVICE if owner is not None else None

    def _view_variable(self, variable: Any) -> TensorView:
        spec = ops.spec_from(variable.dtype, variable.shape)
        if not _is_graph_variable(variable):
            return _view_dense(tf.convert_to_tensor(variable))
        value = open_sessions.read_variable(variable)
        return TensorView(spec, note=value) if isinstance(value, str) else view_of_array(value, spec.dtype)


def public_parts(model: object, kinds: tuple[type, ...]) -> dict[str, object]:
    """The attributes that hold layers or variables, also within lists and dicts."""
    parts: dict[str, object] = {}
    for name, value in vars(model).items():
        for path, leaf in nest.flatten_with_tuple_paths(value) if not name.startswith("_") else ():
            if isinstance(leaf, kinds):
                parts[f".{name}" + "".join(f"[{key!r}]" for key in path)] = leaf
    return parts


def _is_graph_variable(variable: Any) -> bool:
    """One whose value lives in a session."""
    holder = getattr(variable, "_handle", None)
    return isinstance(getattr(variable, "_variable", holder), tf_ops.SymbolicTensor)


def _view_dense(tensor: Any) -> TensorView:
    spec = ops.spec_of(tensor)
    if ops.is_opaque(tensor.dtype):
        return TensorView(spec, note="opaque")
    device = tensor.device.rpartition("/device:")[2]
    if device.startswith("CPU"):
        return view_of_array(LIBRARY.to_host(tensor), spec.dtype, "" if device == "CPU:0" else device)
    return view_of_array(LIBRARY.elements(tensor, spec.dtype), spec.dtype, device)


def _composite_spec(tensor: Any) -> Spec:
    if not isinstance(tensor, tf.IndexedSlices):
        return ops.spec_from(tensor.dtype, tensor.shape)
    known = None if tensor.dense_shape is None else tf.get_static_value(tensor.dense_shape)
    return ops.spec_from(tensor.dtype, [None, *tensor.values.shape[1:]] if known is None else known)


def _view_composite(tensor: Any) -> TensorView:
    spec = _composite_spec(tensor)
    if isinstance(tensor, tf.RaggedTensor):
        dense = _view_dense(tensor.flat_values)
        parts = {"flat_values": tensor.flat_values, "nested_row_splits": tensor.nested_row_splits}
        note = f"ragged, {np.prod(tensor.flat_values.shape)} values"
        return dataclasses.replace(dense, spec=spec, note=note, parts=parts, nested=lambda: _rows(tensor))
    parts = {"indices": tensor.indices, "values": tensor.values, "dense_shape": tensor.dense_shape}
    unit = "stored" if isinstance(tensor, tf.SparseTensor) else "rows stored"
    note = f"sparse, {len(tensor.values)} {unit}"
    return dataclasses.replace(_view_dense(tensor.values), spec=spec, note=note, parts=parts)


def _rows(tensor: Any) -> object:
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor.numpy()
    rows, splits = _rows(tensor.values), tensor.row_splits.numpy()
    return [rows[start:end] for start, end in itertools.pairwise(splits)]  # type: ignore[index]

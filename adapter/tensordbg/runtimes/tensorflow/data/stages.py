"""The steps of a pipeline, under the names of the methods that make them."""

import re
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops, iterator_ops

from tensordbg.engine.ports import Stage
from tensordbg.engine.presentation import Text
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.data import iterators

ITERATORS = (iterator_ops.OwnedIterator, iterator_ops.Iterator, dataset_ops.NumpyIterator)
KINDS = (dataset_ops.DatasetV2, *ITERATORS)

_METHODS = {"tensor_slice": "from_tensor_slices", "tensor": "from_tensors", "options": "with_options"}
_SIZES = ("_batch_size", "_buffer_size", "_count", "_num_shards")
_FUNCTIONS = ("_map_func", "_predicate")


def stage_of(source: Any) -> Stage:
    if isinstance(source, ITERATORS):
        iterator = getattr(source, "_iterator", source)
        dataset = iterators.dataset_of(iterator)
        return Stage("iterator", _spec(iterator.element_spec), [] if dataset is None else [dataset])
    while isinstance(source, dataset_ops.DatasetV1Adapter):
        source = source._dataset
    name, own = re.sub(r"V\d$", "", type(source).__name__), vars(source)
    if type(source).__module__.endswith("_op"):
        method = (
            re.sub(r"(?<=.)(?=[A-Z])", "_", name.lstrip("_").removesuffix("Dataset"))
            .lower()
            .removeprefix("parallel_")
        )
        sizes = [tf.get_static_value(own[each]) for each in _SIZES if each in own]
        functions = [getattr(own[each]._func, "__name__", "…") for each in _FUNCTIONS if each in own]
        arguments = [*functions, *("…" if size is None else str(size) for size in sizes if size != -1)]
        name = f"{_METHODS.get(method, method)}({', '.join(arguments)})"
    # A reader's inputs are its own workings.
    is_reader = name.endswith("Dataset") and type(source).__module__.endswith(".readers")
    return Stage(name, _spec(source.element_spec), [] if is_reader else source._inputs())


def _spec(structure: Any) -> str:
    def described(spec: Any) -> Text:
        has_shape = isinstance(spec, tf.TensorSpec | tf.SparseTensorSpec | tf.RaggedTensorSpec)
        return Text(
            str(ops.spec_from(spec.dtype, spec.shape))
            if has_shape
            else type(spec).__name__.removesuffix("Spec")
        )

    return repr(tf.nest.map_structure(described, structure))

"""Finds the node in a `Dataset.map` that made a NaN or Inf, by going through a copy of the pipeline.

A check inside the pipeline would end up in its checkpoints. Only an element that has the very bytes
of the bad row counts, so one that was drawn at random stays data.
"""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import graph_pb2
from tensorflow.python.data.ops import dataset_ops
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops, gen_experimental_dataset_ops

from tensordbg.engine.engine import Engine
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution, Source, Tensor, Unreproduced
from tensordbg.runtimes.tensorflow import kernels, ops
from tensordbg.runtimes.tensorflow.bodies import Reader
from tensordbg.runtimes.tensorflow.checking import effects, probes, replay
from tensordbg.runtimes.tensorflow.data import isolation, iterators

_SECONDS = 20


def install(engine: Engine) -> None:
    def on_iteration(execution: Execution) -> None:
        given = execution.inputs[0]
        # The batch may have come in an optional, and that through a branch.
        while given.spec.dtype == "variant" and (given.source or (given.producer and given.producer.inputs)):
            given = given.source.tensors[0] if given.source else given.producer.inputs[0]  # type: ignore[union-attr]
        if (dataset := iterators.by_handle.get(id(given.value))) is not None:
            execution.unfold = functools.partial(_unfold, engine, dataset, execution)

    replay.on_iteration.append(on_iteration)


def _unfold(engine: Engine, dataset: Any, execution: Execution) -> None:
    values, deadline = Values(engine.frameworks, None), time.monotonic() + _SECONDS
    for tensor in filter(values.is_bad, execution.outputs):
        elements = values.dense(tensor)
        for mapped in _nearest_maps(dataset) if elements is not None else ():
            with contextlib.suppress(tf.errors.OpError, Unreproduced):
                tensor.source = tensor.source or _search(engine, mapped, np.asarray(elements), deadline)


def _nearest_maps(dataset: Any) -> Iterator[Any]:
    if type(dataset).__name__ in ("_MapDataset", "_ParallelMapDataset"):
        yield dataset
    else:
        for each in dataset._inputs():
            yield from _nearest_maps(each)


def _search(engine: Engine, mapped: Any, seen: Any, deadline: float) -> Source | None:
    function, given = mapped._map_func.function, mapped._input_dataset
    body = Reader(engine, context.context().get_function_def).body(function.name.decode())
    steps = [step for each in body.walk() for step in each.steps if step.name in each.needed]
    if any(step.op != "Assert" and (step.has_effects or effects.is_unrepeatable(step)) for step in steps):
        return None
    for element in _copy_of(given):
        inputs = [*structure.to_tensor_list(given.element_spec, element), *function.captured_inputs]
        outputs = kernels.execute(body.name, inputs, len(body.returns), device="/device:CPU:0")
        for position in probes.bad_among(engine, outputs):
            if locate := _match(seen, np.asarray(outputs[position]._numpy())):
                records = [Tensor("", ops.spec_of(each), each) for each in inputs]
                program = engine.building.program(
                    "Dataset.map", [("Dataset.map", each.nodes()) for each in body.walk()]
                )
                made = replay.replay(engine, body, program, engine.last_run, inputs, records, {}, {})[
                    position
                ]
                _go_on_inwards(engine, given, made)
                return Source([made], lambda offset: [(made, at) for at in locate(offset)])  # noqa: B023
        if time.monotonic() > deadline:
            break
    return None


def _go_on_inwards(engine: Engine, dataset: Any, made: Tensor) -> None:
    run = made.producer.run if made.producer else None
    for execution in run.executions if run else ():
        if execution.node.source == "argument":
            execution.unfold = functools.partial(_unfold, engine, dataset, execution)


def _match(seen: Any, made: Any) -> Any:
    """If the function made the first bad row that was seen: where each of its elements is."""
    is_batched = made.ndim < seen.ndim
    size = made.size if is_batched or made.ndim < 2 else made[0].size
    size = 1 if made.ndim == seen.ndim == 1 else size
    if made.dtype != seen.dtype or seen.size % size:
        return None
    flat = seen.reshape(-1)
    row = int(np.argmax(np.isnan(flat) if np.isnan(flat).any() else np.isinf(flat))) // size
    wanted = seen.reshape(-1, size)[row].tobytes()
    found = next((n for n, each in enumerate(made.reshape(-1, size)) if each.tobytes() == wanted), None)
    return None if found is None else lambda offset: [found * size + offset % size] * (offset // size == row)


def _copy_of(dataset: Any) -> Any:
    serialized = gen_dataset_ops.dataset_to_graph_v2(dataset._variant_tensor, external_state_policy=1)
    graph = graph_pb2.GraphDef.FromString(serialized.numpy())
    if effect := isolation.isolate(graph):
        raise Unreproduced(effect)
    variant = gen_experimental_dataset_ops.dataset_from_graph(graph.SerializeToString())
    return dataset_ops._VariantDataset(variant, dataset.element_spec)

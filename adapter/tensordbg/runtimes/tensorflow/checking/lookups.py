"""The indices that an op uses, for the `index` check. Most raise an error only on the CPU, without XLA."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensordbg.checks.indices import SENTINELS, Lookup


def of_op(op: str) -> Callable[[Sequence[Any]], Iterator[Lookup]] | None:
    return _BY_OP.get(op)


def _one_hot(values: Sequence[Any]) -> Iterator[Lookup]:
    yield Lookup(np.asarray(values[0]), int(values[1]) - 1, "given a row of zeros", SENTINELS)


def _gather(values: Sequence[Any]) -> Iterator[Lookup]:
    yield Lookup(np.asarray(values[1]), values[0].shape[int(values[2])] - 1, "clamped or filled")


def _gather_variable(values: Sequence[Any]) -> Iterator[Lookup]:
    known = getattr(values[0], "_handle_data", None)
    if known and known.shape_and_type and (sizes := known.shape_and_type[0].shape.dim) and sizes[0].size >= 0:
        yield Lookup(np.asarray(values[1]), sizes[0].size - 1, "clamped or filled")


def _by_coordinates(fate: str, values: Sequence[Any]) -> Iterator[Lookup]:
    indices = np.asarray(values[1])
    for axis in range(indices.shape[-1]):
        yield Lookup(indices[..., axis], values[0].shape[axis] - 1, fate)


def _labels(values: Sequence[Any]) -> Iterator[Lookup]:
    yield Lookup(np.asarray(values[1]), values[0].shape[-1] - 1, "given NaN")


_BY_OP: dict[str, Callable[[Sequence[Any]], Iterator[Lookup]]] = {
    "OneHot": _one_hot,
    "GatherV2": _gather,
    "ResourceGather": _gather_variable,
    "GatherNd": functools.partial(_by_coordinates, "clamped or filled"),
    "SparseSoftmaxCrossEntropyWithLogits": _labels,
    **{
        f"TensorScatter{each}": functools.partial(_by_coordinates, "dropped")
        for each in ("Update", "Add", "Sub")
    },
}

"""A `Dataset` or a `DataLoader` is the script's own Python, with any state. So a fork reads it."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch.utils.data import dataloader

from tensordbg.engine.ports import NoPreview, Preview, Stage
from tensordbg.engine.presentation import Text
from tensordbg.runtimes import forking
from tensordbg.runtimes.pytorch import tensors
from tensordbg.tensors.text import counted

_KINDS = (data.Dataset, data.DataLoader, dataloader._BaseDataLoaderIter)
_LONGEST_TEXT = 200


def is_dataset_type(kind: type) -> bool:
    return issubclass(kind, _KINDS)


def stage_of(source: Any) -> Stage:
    """Calls nothing of the script's, not even `len`."""
    own, name = vars(source), type(source).__name__
    if isinstance(source, dataloader._BaseDataLoaderIter):
        return Stage(f"iterator, after {source._num_yielded}", inputs=[source._dataset])
    if isinstance(source, data.DataLoader):
        facts: list[Any] = [
            own.get("batch_size") and f"batch_size={own['batch_size']}",
            isinstance(own.get("sampler"), data.RandomSampler) and "shuffled",
            own.get("num_workers") and counted(own["num_workers"], "worker"),
            own.get("drop_last") and "drop_last",
        ]
        return Stage(
            f"{name}({', '.join(filter(None, facts))})", inputs=[own["dataset"]] if "dataset" in own else []
        )
    if isinstance(source, data.TensorDataset) and own.get("tensors"):
        return Stage(f"{name}({', '.join(str(tensors.spec_of(each)) for each in own['tensors'])})")
    held = (
        each for value in own.values() for each in (value[:20] if type(value) in (list, tuple) else [value])
    )
    size = f"({len(own['indices'])})" if isinstance(source, data.Subset) and "indices" in own else ""
    return Stage(
        name + size, inputs=[each for each in held if is_dataset_type(type(each)) and each is not source]
    )


def preview(source: Any, count: int) -> Preview:
    if isinstance(source, dataloader._MultiProcessingDataLoaderIter):
        raise NoPreview(
            "Its next batches are with its workers, and taking one is a side effect. Preview the DataLoader."
        )

    def read() -> Iterator[object]:
        # OpenMP's threads do not survive a fork.
        torch.set_num_threads(1)
        return map(_portable, itertools.islice(_elements(source), count))

    elements, error = forking.read_apart(read)
    is_shuffled = isinstance(source, data.DataLoader) and not isinstance(
        source.sampler, data.SequentialSampler | dataloader._InfiniteConstantSampler
    )
    return Preview(elements, "This is what a loop over it would get if it began now." * is_shuffled, error)


def _elements(source: Any) -> Any:
    if isinstance(source, data.DataLoader | dataloader._BaseDataLoaderIter):
        # A child cannot use CUDA, nor the parent's workers.
        vars(source).update(pin_memory=False, _pin_memory=False, persistent_workers=False)
    if isinstance(source, data.DataLoader) and source.num_workers:
        # Workers that are started in another way, as by default from Python 3.14, would run the script again.
        source.multiprocessing_context = "fork"
    if (
        isinstance(source, data.Dataset)
        and not isinstance(source, data.IterableDataset)
        and hasattr(source, "__len__")
    ):
        return map(source.__getitem__, range(len(source)))
    return source if isinstance(source, dataloader._BaseDataLoaderIter) else iter(source)


def _portable(value: object) -> object:
    """Without the script's classes, whose unpickling would run its code in its own process."""
    if isinstance(value, torch.Tensor):
        # A copy, since a row would bring all of its storage along.
        return value.detach().as_subclass(torch.Tensor).clone()
    if isinstance(value, Mapping):
        return {key if type(key) in (str, int) else repr(key): _portable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_portable, value))
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return np.asarray(value)
    return (
        value
        if type(value) in (type(None), bool, int, float, str, bytes)
        else Text(repr(value)[:_LONGEST_TEXT])
    )

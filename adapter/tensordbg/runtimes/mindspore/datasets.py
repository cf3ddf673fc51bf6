"""A `mindspore.dataset` pipeline may run the script's Python, with any state. So a fork reads it."""

import itertools
from collections.abc import Iterator
from typing import Any

from mindspore.dataset import Dataset
from mindspore.dataset.engine import iterators

from tensordbg.engine.ports import NoPreview, Preview, Stage
from tensordbg.runtimes import forking

_SETTINGS = ("batch_size", "buffer_size", "count", "input_columns", "column_names", "num_samples")


def is_dataset_type(kind: type) -> bool:
    return issubclass(kind, Dataset | iterators.Iterator)


def stage_of(source: Any) -> Stage:
    own = vars(source)
    if isinstance(source, iterators.Iterator):
        return Stage("iterator", inputs=[own["_Iterator__ori_dataset"]])
    settings = (
        f"{name}={own[name]}" for name in _SETTINGS if isinstance(own.get(name), int | list) and own[name]
    )
    return Stage(
        f"{type(source).__name__.removesuffix('Dataset')}({', '.join(settings)})",
        inputs=list(source.children),
    )


def preview(source: Any, count: int) -> Preview:
    if isinstance(source, iterators.Iterator):
        raise NoPreview(
            "Its next rows are with its threads, and taking one is a side effect. Preview the dataset."
        )

    def read() -> Iterator[object]:
        return itertools.islice(source.create_dict_iterator(num_epochs=1, output_numpy=True), count)

    rows, error = forking.read_apart(read)
    return Preview(rows, "A shuffle with no seed gives the script other rows.", error)

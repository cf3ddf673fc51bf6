"""Notes the dataset of each iterator, and in a session the values that it was initialized with."""

import weakref
from collections.abc import Collection, Mapping
from typing import Any

from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.data.ops import dataset_ops, iterator_ops
from tensorflow.python.eager import context

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces

_DATASETS, _LAST_FEEDS = "_tensordbg_datasets", "_tensordbg_feeds"

# Of eager iterators, by the identity of their handles.
by_handle: dict[int, Any] = {}
# The names of the nodes that initialize an iterator, in any graph.
initializers: set[str] = set()


def dataset_of(iterator: Any, session: Any = None) -> Any:
    """None if unknown. An iterator of a graph may have several, of which a session has chosen one."""
    if isinstance(iterator, iterator_ops.OwnedIterator):
        return by_handle.get(id(iterator._iterator_resource))
    datasets = getattr(iterator, _DATASETS, {})
    initialized = [name for name in getattr(session, _LAST_FEEDS, {}) if name in datasets]
    return (
        datasets[initialized[-1]]
        if initialized
        else next(iter(datasets.values()))
        if len(datasets) == 1
        else None
    )


def feeds_in(session: Any) -> dict[str, Any]:
    """By the names of tensors, the latest values with which any iterator was initialized."""
    return {
        name: value for feeds in getattr(session, _LAST_FEEDS, {}).values() for name, value in feeds.items()
    }


def note_feeds(session: Any, feeds: Mapping[Any, Any], names: Collection[object]) -> None:
    known = vars(session).setdefault(_LAST_FEEDS, {})
    for name in initializers.intersection(names):
        known.pop(name, None)
        known[name] = {
            f"{c_api.TF_OperationName(each.oper)}:{each.index}": value for each, value in feeds.items()
        }


def install(engine: Engine) -> None:
    create, initialize = iterator_ops.OwnedIterator._create_iterator, iterator_ops.Iterator.make_initializer

    @replaces(iterator_ops.OwnedIterator, "_create_iterator")
    def create_and_note(self: Any, dataset: Any) -> None:
        create(self, dataset)
        if context.executing_eagerly():
            by_handle[id(self._iterator_resource)] = dataset
            weakref.finalize(self._iterator_resource, by_handle.pop, id(self._iterator_resource), None)

    def note(iterator: Any, initializer: Any, dataset: Any) -> None:
        name = initializer.name if initializer is not None else ""
        vars(iterator).setdefault(_DATASETS, {})[name] = dataset
        initializers.update(filter(None, [name]))

    @replaces(iterator_ops.Iterator, "make_initializer")
    def initialize_and_note(self: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        note(self, initializer := initialize(self, dataset, *args, **kwargs), dataset)
        return initializer

    def follow(name: str) -> None:
        make = getattr(dataset_ops.DatasetV1, name)

        @replaces(dataset_ops.DatasetV1, name)
        def make_and_note(self: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(iterator := make(self, *args, **kwargs), iterator_ops.Iterator):
                note(iterator, iterator._initializer, self)
            return iterator

    follow("_make_initializable_iterator")
    follow("_make_one_shot_iterator")

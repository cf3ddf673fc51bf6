"""Which node made each tensor, in a run that is observed only for the source index."""

from collections.abc import Hashable
from typing import Any

from torch.multiprocessing.reductions import StorageWeakRef

from tensordbg.graph.run import Tensor
from tensordbg.runtimes.pytorch import tensors


class Makers:
    """As `Memory`, but it only knows which node made each tensor. Call within `tensors.unseen`."""

    def __init__(self) -> None:
        self._current: dict[int, dict[Hashable, Tensor]] = {}
        self._last_written: dict[int, Tensor] = {}
        # They hold no memory, and keep each storage's address from being used again.
        self._storages: dict[int, StorageWeakRef] = {}

    def find(self, name: str, value: Any) -> Tensor:
        storage = tensors.storage_of(value) if tensors.is_dense(value) else 0
        known = self._current.get(storage, {}).get(tensors.identity(value)) or self._last_written.get(storage)
        # Noting an unknown one keeps a later view of all of it from passing for its maker.
        return known or self.add(name, value)

    def add(self, name: str, value: Any, is_written: bool = False) -> Tensor:
        tensor = Tensor(name, tensors.spec_of(value))
        if tensors.is_dense(value):
            storage = tensors.storage_of(value)
            if storage not in self._storages:
                self._storages[storage] = StorageWeakRef(value.untyped_storage())
            if is_written:
                self._current[storage], self._last_written[storage] = {}, tensor
            self._current.setdefault(storage, {}).setdefault(tensors.identity(value), tensor)
        return tensor

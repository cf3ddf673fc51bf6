"""PyTorch's tensors share and overwrite memory, so their records are filed by storage."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from tensordbg.engine.checking.ledger import Ledger
from tensordbg.graph.run import Source, Tensor
from tensordbg.runtimes.pytorch import tensors
from tensordbg.runtimes.pytorch.checking import probes

# Of one storage, such as a buffer that is filled row by row.
_MOST_WRITES = 1024


class Layout(NamedTuple):
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: object

    @staticmethod
    def of(value: Any) -> "Layout":
        return Layout(value.storage_offset(), tuple(value.shape), value.stride(), value.dtype)

    def address(self, offset: int) -> int:
        return self.start + int(
            np.dot(np.unravel_index(offset, self.shape), self.strides) if self.shape else 0
        )

    def offset(self, address: int) -> int | None:
        index, rest = [0] * len(self.shape), address - self.start
        for axis in sorted(range(len(index)), key=lambda axis: -self.strides[axis]):
            if self.strides[axis] and rest > 0:
                index[axis] = min(rest // self.strides[axis], self.shape[axis] - 1)
                rest -= index[axis] * self.strides[axis]
        return None if rest else int(np.ravel_multi_index(index, self.shape)) if index else 0


class StorageLedger(Ledger):
    def __init__(self) -> None:
        super().__init__(lambda value: tensors.spec_of(probes.stored(value)), _copy)
        # By a storage's address, which its weak reference keeps from being used again. Latest first.
        self.entries: dict[int, tuple[StorageWeakRef, dict[Layout, Tensor]]] = {}
        # Adds to a tensor's record what other ranks have written there.
        self.amend: Callable[[Any, Tensor | None], Tensor | None] = lambda value, own: own

    def hold(self, value: Any) -> object:
        return _copy(value)

    def find(self, value: Any) -> Tensor | None:
        return self.amend(value, self._find_own(value))

    def _find_own(self, value: Any) -> Tensor | None:
        with tensors.unseen():
            value = probes.stored(value) if type(value) in probes.PLAIN else None
            if value is None or not tensors.is_dense(value):
                return None
            layout, (_, known) = Layout.of(value), self.entries.get(tensors.storage_of(value), (None, {}))
            parts = [(each, tensor) for each, tensor in known.items() if each.dtype == layout.dtype]
            if parts and parts[0][0] == layout:
                return parts[0][1]
            parts += self._whole(value) if not parts else []
            if not parts:
                return None
            view = Tensor(parts[0][1].name, self.spec_of(value), None, parts[0][1].producer)
        view.source = Source(
            [tensor for _, tensor in parts], lambda offset: _locate(layout.address(offset), parts)
        )
        return view

    def has_any(self, values: Iterable[Any]) -> bool:
        """Of these tensors and lists of tensors, or whether that is not quick to tell."""
        for value in values:
            if type(value) in probes.PLAIN and value.layout is torch.strided and not value.is_nested:
                if torch._C._storage_address(value) in self.entries:
                    return True
            elif isinstance(value, torch.Tensor) or (type(value) is list and self.has_any(value)):
                return True
        return False

    def put(self, value: Any, tensor: Tensor) -> None:
        self.sweep()
        with tensors.unseen():
            value = probes.stored(value)
            storage, layout = tensors.storage_of(value), Layout.of(value)
            watcher, known = self.entries.get(storage) or (StorageWeakRef(value.untyped_storage()), {})
        others = [(each, older) for each, older in known.items() if each != layout][:_MOST_WRITES]
        self.entries[storage] = (watcher, dict([(layout, tensor), *others]))

    def forget(self, value: Any) -> None:
        """Call when the tensor has been overwritten with finite values."""
        if tensors.is_dense(value) and (entry := self.entries.get(tensors.storage_of(value))):
            entry[1].pop(Layout.of(value), None)

    def sweep(self) -> None:
        for storage, (watcher, known) in list(self.entries.items()):
            if not known or watcher.expired():
                self.entries.pop(storage, None)

    def change_all(self, change: Callable[[Tensor], Tensor]) -> None:
        for _, known in list(self.entries.values()):
            known.update({layout: change(tensor) for layout, tensor in known.items()})

    def _whole(self, view: Any) -> list[tuple[Layout, Tensor]]:
        """A batch is often a view of a dataset, whose row says more."""
        base = view._base
        if (
            base is None
            or base.dtype != view.dtype
            or base.numel() <= view.numel()
            or not probes.is_bad(view)
        ):
            return []
        return [(Layout.of(base), Tensor("", self.spec_of(base), base.detach()))]


def _locate(address: int, parts: list[tuple[Layout, Tensor]]) -> Iterator[tuple[Tensor, int]]:
    for layout, tensor in parts:
        if (offset := layout.offset(address)) is not None:
            yield tensor, offset


def _copy(value: Any) -> object:
    """On the host, since a device's memory is the script's."""
    with tensors.unseen():
        is_plain = type(value) in probes.PLAIN and not (value.is_nested or value.is_meta)
        return probes.stored(value).detach().to("cpu", copy=True) if is_plain else None

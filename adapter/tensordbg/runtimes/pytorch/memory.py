"""The tensors of one run. Each shares the script's memory until an op is about to overwrite that."""

import contextlib
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from tensordbg.engine.eager import EagerWatch
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.pytorch import cuda, tensors

# Memory that NumPy shares can change with no op, so up to this size it is copied at once.
_MOST_SHARED_BYTES = 4 << 20
# Of every thread, since any may write what another has recorded.
_memories: "weakref.WeakSet[Memory]" = weakref.WeakSet()


class Memory:
    """Call its methods within `tensors.unseen`."""

    def __init__(self, watch: EagerWatch) -> None:
        self._retention = watch.retention
        self._current: dict[Hashable, Tensor] = {}
        self._by_storage: dict[int, list[tuple[Hashable, Tensor]]] = {}
        self._last_written: dict[int, Tensor] = {}
        _memories.add(self)

    @staticmethod
    def of(watch: EagerWatch) -> "Memory":
        memory: Memory = watch.notes.get(Memory) or watch.notes.setdefault(Memory, Memory(watch))
        return memory

    def find(self, name: str, value: Any) -> Tensor:
        """The record of what the tensor holds now, which goes by `name` unless a node has made it."""
        known = self._current.get(tensors.identity(value))
        if known and known.value is not None:
            known.name = known.name or name
            return known
        tensor = self.add(name, value)
        self._retention.borrow(tensor)
        if tensors.is_dense(value) and (written := self._last_written.get(tensors.storage_of(value))):
            # Part of it was written through another view.
            tensor.producer = written.producer if written.value is not None else None
        return tensor

    def add(self, name: str, value: Any, is_written: bool = False) -> Tensor:
        tensor = Tensor(name, tensors.spec_of(value))
        if not tensors.is_dense(value):
            tensor.value = None if tensors.is_wrapper(value) else _copy(value)
        elif _is_small_and_shared(value):
            tensor.value = _copy(value)
        else:
            self.adopt(tensor, value, is_written)
        return tensor

    def adopt(self, tensor: Tensor, value: Any, is_written: bool) -> None:
        # An alias of our own keeps its shape, and does not keep autograd's graph alive.
        tensor.value, key, storage = value.detach(), tensors.identity(value), tensors.storage_of(value)
        # A view that is all of a known tensor, such as a weight transposed twice, is not its maker.
        if (known := self._current.get(key)) is None or known.value is None:
            self._current[key] = tensor
        self._by_storage.setdefault(storage, []).append((key, tensor))
        if is_written:
            self._last_written[storage] = tensor

    def is_alias(self, tensor: Tensor) -> bool:
        """Whether the record's value is the script's own memory, rather than a copy."""
        return any(each is tensor for _, each in self._by_storage.get(tensors.storage_of(tensor.value), ()))

    def shares(self, tensor: Tensor, value: Any) -> bool:
        """Whether the record is of what the tensor still holds."""
        return tensor.value is not None and self._current.get(tensors.identity(value)) is tensor

    def _preserve(self, storage: int) -> None:
        self._last_written.pop(storage, None)
        for key, tensor in self._by_storage.pop(storage, ()):
            self._current.pop(key, None)
            if tensor.value is not None and not (tensor.producer and tensor in tensor.producer.outputs):
                self._retention.add_copy(tensor)
            if tensor.value is not None:
                tensor.value = _copy(tensor.value)


def before_write(value: Any) -> None:
    if tensors.is_dense(value) and not (value.is_cuda and cuda.is_capturing()):
        for memory in list(_memories):
            memory._preserve(tensors.storage_of(value))


def before_unknown_writes() -> None:
    for memory in list(_memories):
        for storage in list(memory._by_storage):
            memory._preserve(storage)


def _copy(value: Any) -> Any:
    # A device that is nearly full is the script's first.
    with contextlib.suppress(torch.OutOfMemoryError, torch.AcceleratorError):
        return value.detach().clone()
    return None


def _is_small_and_shared(value: Any) -> bool:
    is_small = value.is_cpu and value.numel() * value.element_size() <= _MOST_SHARED_BYTES
    return bool(is_small and not value.untyped_storage().resizable())


@dataclass(frozen=True, slots=True)
class Region:
    """The bytes from a tensor's first element to its last."""

    storage: int
    start: int
    stop: int

    @staticmethod
    def of(value: Any) -> "Region":
        if not tensors.is_dense(value):
            return Region(id(value), 0, 1)
        first = value.storage_offset()
        last = first + sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True))
        return Region(
            tensors.storage_of(value), first * value.element_size(), (last + 1) * value.element_size()
        )


class Variable:
    """A data breakpoint's tensor. It equals each region that overlaps it, wherever it has moved to."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    @property
    def version(self) -> int:
        """Grows with each write, where PyTorch counts them."""
        return 0 if self.tensor.is_inference() else int(self.tensor._version)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Region):
            return isinstance(other, Variable) and other.tensor is self.tensor
        with tensors.unseen():
            own = Region.of(self.tensor)
        return own.storage == other.storage and own.start < other.stop and other.start < own.stop

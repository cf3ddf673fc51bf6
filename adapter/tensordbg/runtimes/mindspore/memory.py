"""A watched run's records of its tensors. Each keeps a copy, since no hook sees every write."""

import weakref
from typing import Any

from tensordbg.engine.eager import EagerWatch
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.mindspore import tensors

_memories: weakref.WeakKeyDictionary[EagerWatch, "Memory"] = weakref.WeakKeyDictionary()
# A sketch keeps no values, and tells a reused address by so many elements.
_SAMPLE = 16


class Memory:
    """Call within `tensors.unseen`."""

    def __init__(self, keeps_values: bool) -> None:
        self._keeps_values = keeps_values
        self._records: dict[object, tuple[Tensor, bytes]] = {}

    @staticmethod
    def of(watch: EagerWatch) -> "Memory":
        return _memories.get(watch) or _memories.setdefault(watch, Memory(watch.keeps_values))

    def known(self, value: Any) -> Tensor | None:
        record, sample = self._records.get(tensors.identity(value), (None, b""))
        if record is None or not self._keeps_values:
            return record if record and sample == _sample(value) else None
        is_same = (
            record.value is not None
            and tensors.elements(record.value).tobytes() == tensors.elements(value).tobytes()
        )
        return record if is_same else None

    def find(self, name: str, value: Any) -> Tensor:
        if not tensors.has_elements(value):
            return Tensor(name, tensors.spec_of(value), absence="not initialised yet")
        record = self.known(value) or self.add("", value)
        record.name = record.name or tensors.weight_name(value) or name
        return record

    def add(self, name: str, value: Any) -> Tensor:
        record = Tensor(name, tensors.spec_of(value))
        if self._keeps_values:
            record.value = tensors.copy_of(value)
            # That also keeps its address from being used again.
            setattr(record.value, tensors.LIVE, value)
        self._records[tensors.identity(value)] = (record, b"" if self._keeps_values else _sample(value))
        return record


def _sample(value: Any) -> bytes:
    return bytes(tensors.elements(value).flat[:_SAMPLE].tobytes())

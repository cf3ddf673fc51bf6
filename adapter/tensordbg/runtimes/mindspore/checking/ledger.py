"""The records of bad tensors. MindSpore does not say when a tensor dies, so the oldest records go."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensordbg.engine.checking.ledger import Ledger
from tensordbg.engine.retention import size_of
from tensordbg.graph.run import Source, Tensor
from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.state import state

_MOST_ENTRIES, _MOST_BYTES, _MOST_SEARCHED = 1024, 256 << 20, 32


class AddressLedger(Ledger):
    def __init__(self) -> None:
        super().__init__(tensors.spec_of, _copy)
        # Each with the tensor, which keeps its address from being used again. Latest last.
        self.entries: dict[Any, tuple[Any, Tensor]] = {}
        # The sizes of those that may go, in the same order. A parameter's record stays.
        self._passing: OrderedDict[Any, int] = OrderedDict()
        self._size = 0

    def hold(self, value: Any) -> object:
        return _copy(value)

    def exact(self, value: Any) -> Tensor | None:
        key = tensors.identity(value)
        if key not in self.entries:
            return None
        _, known = self.entries[key] = self.entries.pop(key)
        if key in self._passing:
            self._passing.move_to_end(key)
        is_same = known.value is None or _array(known.value).tobytes() == _array(value).tobytes()
        return known if is_same else None

    def find(self, value: Any) -> Tensor | None:
        with tensors.unseen():
            if not self.entries or isinstance(value, np.ndarray) or not tensors.has_elements(value):
                return None
            known = self.exact(value)
            return known or (
                self._by_elements(value) if not value.param_info and tensors.is_bad(value) else None
            )

    def put(self, value: Any, tensor: Tensor) -> None:
        self.drop(key := tensors.identity(value))
        self.entries[key] = (value, tensor)
        if not value.param_info:
            self._passing[key] = size_of(tensor.spec)
            self._size += self._passing[key]
        while len(self._passing) > 2 and (len(self._passing) > _MOST_ENTRIES or self._size > _MOST_BYTES):
            self.drop(next(iter(self._passing)))

    def drop(self, identity: Any) -> None:
        self.entries.pop(identity, None)
        self._size -= self._passing.pop(identity, 0)

    @contextlib.contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        before = dict(self.entries), self._passing.copy(), self._size
        try:
            yield
        finally:
            self.entries, self._passing, self._size = before

    def change_all(self, change: Callable[[Tensor], Tensor]) -> None:
        self.entries.update({key: (live, change(known)) for key, (live, known) in self.entries.items()})

    def _by_elements(self, value: Any) -> Tensor | None:
        """For the views, and contiguous copies, that pass no hook. They hold only their source's bits."""
        ours, elements, storage = _bits(value), _array(value), value.untyped_storage().data_ptr()
        # Otherwise it may as well be a literal or a mask.
        is_telling = ours.size > 1 and not np.isin(elements, [0, 1, np.inf, -np.inf]).all()
        for live, known in list(self.entries.values())[: -_MOST_SEARCHED - 1 : -1]:
            # What a call has returned cannot be the source of anything within it.
            if live.dtype != value.dtype or (state.is_replaying and known.producer and known.producer.unfold):
                continue
            is_view = live.untyped_storage().data_ptr() == storage
            if (is_view or is_telling) and np.isin(ours, theirs := _bits(live)).all():

                def locate(
                    offset: int, known: Tensor = known, theirs: Any = theirs
                ) -> Iterator[tuple[Tensor, int]]:
                    yield known, int(np.argmax(theirs == ours[offset]))

                return Tensor(
                    known.name, tensors.spec_of(value), None, known.producer, source=Source([known], locate)
                )
        return None


def _array(value: Any) -> Any:
    return value if isinstance(value, np.ndarray) else tensors.elements(value)


def _bits(value: Any) -> Any:
    array = np.array(_array(value), order="C").reshape(-1)
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"S{array.itemsize}")


def _copy(value: Any) -> object:
    return value if isinstance(value, np.ndarray) else tensors.copy_of(value)

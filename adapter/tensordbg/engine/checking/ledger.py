"""The records of the script's tensors that hold NaN or Inf, for as long as those tensors live."""

import weakref
from collections.abc import Callable
from typing import Any

from tensordbg.graph.run import Tensor
from tensordbg.tensors.view import Spec


class Ledger:
    """For tensors that never change. A variable is filed under its handle."""

    def __init__(self, spec_of: Callable[[Any], Spec], copy: Callable[[Any], object]) -> None:
        """A copy may share the tensor's memory, but must not keep its object alive."""
        self.spec_of = spec_of
        self.copy = copy
        # Hooks ask whether this is empty.
        self.entries: dict[int, Any] = {}

    def hold(self, value: Any) -> object:
        """What still has the value's elements later."""
        return value

    def find(self, value: Any) -> Tensor | None:
        target, tensor = self.entries.get(id(value), (type(None), None))
        return tensor if target() is value else None

    def put(self, value: Any, tensor: Tensor) -> None:
        key, entries = id(value), self.entries
        entries[key] = (weakref.ref(value, lambda _: entries.pop(key, None)), tensor)

    def change_all(self, change: Callable[[Tensor], Tensor]) -> None:
        for key, (target, tensor) in list(self.entries.items()):
            if target() is not None:
                self.entries[key] = (target, change(tensor))

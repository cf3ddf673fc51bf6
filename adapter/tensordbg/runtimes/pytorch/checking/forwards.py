"""Light notes on forward ops, by autograd's number, for a gradient that goes wrong and for `overwrite`."""

import collections
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from tensordbg.engine.checking.glances import Glance
from tensordbg.graph.run import Tensor
from tensordbg.graph.site import Place
from tensordbg.runtimes.pytorch import tensors

# A generator's gradient is taken a pass or two after its forward pass.
_PASSES_REMEMBERED = 3
# In a script that never takes its gradients.
MOST_NOTES = 50_000


class Note(NamedTuple):
    op: str
    glance: Glance
    # The innermost module that was being called, and the same of those around it.
    modules: Any
    # In a replay of compiled code, the places of the traced node.
    within: tuple[Place, ...]
    # Copies or records of its inputs and outputs, if they were worth keeping.
    inputs: tuple[Any, ...] = ()
    outputs: tuple[Tensor | Any, ...] = ()


class Notes(threading.local):
    """Each thread numbers its nodes for itself."""

    # Autograd's next number when an op was last seen.
    number = 0
    # How much the latest notes hold, with a copy counting as many.
    weight = 0

    def __init__(self) -> None:
        # A plain tuple is quicker to make than a note.
        self.forward: dict[int, tuple[Any, ...]] = {}
        # By storage, each write's note with the number that autograd had reached.
        self.writes: dict[int, list[tuple[int, Note]]] = {}
        # The steps of optimizers that count as one node.
        self.steps: collections.deque[tuple[int, Note, Callable[[], Any]]] = collections.deque(maxlen=16)
        self._older: collections.deque[tuple[Any, Any]] = collections.deque(maxlen=_PASSES_REMEMBERED - 1)

    def age(self) -> None:
        self._older.appendleft((self.forward, self.writes))
        self.forward, self.writes, self.weight = {}, {}, 0

    def of_number(self, number: int) -> Note | None:
        tables = (self.forward, *(forward for forward, _ in self._older))
        return next((Note(*table[number]) for table in tables if number in table), None)

    def first_write(self, storage: int, after: int) -> Note | None:
        """The op that autograd's node is for may write too, and does so at the next number."""
        tables = (self.writes, *(writes for _, writes in self._older))
        found = [each for table in tables for each in table.get(storage, ()) if each[0] > after]
        for number, note, optimizer in self.steps:
            weights = (w for group in getattr(optimizer(), "param_groups", ()) for w in group["params"])
            if number > after and any(
                tensors.is_dense(w) and tensors.storage_of(w) == storage for w in weights
            ):
                found.append((number, note))
        own = self.of_number(after)
        later = (each for each in found if not (own and each[1].glance is own.glance))
        return min(later, key=lambda each: each[0], default=(0, None))[1]

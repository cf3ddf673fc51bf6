"""How much of a run is kept. The oldest goes first: to disk, or else it reads "not kept"."""

import contextlib
import functools
import math
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensordbg.graph.run import Execution, Run, Tensor
from tensordbg.store.spill import Spill
from tensordbg.tensors.lazy import Array
from tensordbg.tensors.view import Spec

MOST_EXECUTIONS = 200_000


@dataclass(frozen=True, slots=True)
class Budget:
    """In bytes. Only a run that the user has asked to keep is worth the time that the disk takes."""

    memory: int = 2 << 30
    disk: int = 0


KEEPING = Budget(disk=16 << 30)


class Retention:
    def __init__(self, run: Run, spill: Spill, elements: Callable[[Tensor], Array | None]) -> None:
        self.budget = Budget()
        self._run = run
        self._spill = spill
        self._elements = elements
        self._kept: deque[tuple[Tensor, int]] = deque()
        self._borrowed: list[Tensor] = []
        self._bytes = 0

    def add(self, execution: Execution) -> None:
        # Before counting the new outputs, so that they are kept whatever their size.
        self._make_room()
        for tensor in execution.outputs:
            self._count(tensor)
        self._run.executions.append(execution)
        if len(self._run.executions) > MOST_EXECUTIONS:
            forgotten = self._run.executions.popleft()
            forgotten.inputs, forgotten.previous = (), None

    def borrow(self, tensor: Tensor) -> None:
        """For a value that no node made. It shares the script's memory, so it takes no room."""
        self._borrowed.append(tensor)

    def add_copy(self, tensor: Tensor) -> None:
        """Call before copying an input that no node made, such as a weight that is about to change."""
        self._count(tensor)
        self._make_room()

    def release(self) -> None:
        """A run's records refer to each other, so its values would otherwise wait for the collector."""
        for tensor in [*self._borrowed, *(tensor for tensor, _ in self._kept)]:
            tensor.value = None
        self._kept.clear()
        self._borrowed.clear()

    def _count(self, tensor: Tensor) -> None:
        size = size_of(tensor.spec)
        self._kept.append((tensor, size))
        self._bytes += size

    def _make_room(self) -> None:
        while self._kept and (self._bytes > self.budget.memory or len(self._kept) > MOST_EXECUTIONS):
            tensor, size = self._kept.popleft()
            if self._spill.size + size <= self.budget.disk:
                self._write(tensor)
            tensor.value = None
            self._bytes -= size

    def _write(self, tensor: Tensor) -> None:
        is_wanted = not (self._run.lists and tensor.producer) or self._run.lists(tensor.producer, tensor)
        # Whatever goes wrong, it only reads "not kept".
        with contextlib.suppress(Exception):
            if is_wanted and (elements := self._elements(tensor)) is not None:
                tensor.spilled = self._spill.add(elements)


def can_copy(size: int, is_on_host: bool) -> bool:
    """Whether so many bytes may be kept for each run, in case it has to be replayed."""
    return size <= (4 << 30 if is_on_host else 512 << 20)


def size_of(spec: Spec) -> int:
    shape: Any = spec.shape or ()
    return 0 if None in shape else int(math.prod(shape)) * _item_size(spec.dtype)


@functools.cache
def _item_size(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1 if dtype == "bool" else 32

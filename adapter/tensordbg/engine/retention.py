"""How much of a run is kept. The oldest goes first, and then reads "not kept"."""

import functools
import math
import re
from collections import deque

from tensordbg.graph.run import Execution, Run, Tensor

MOST_BYTES = 2 << 30
MOST_EXECUTIONS = 200_000


class Retention:
    def __init__(self, run: Run) -> None:
        self._run = run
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
        size = math.prod(n or 0 for n in tensor.spec.shape or ()) * _item_size(tensor.spec.dtype)
        self._kept.append((tensor, size))
        self._bytes += size

    def _make_room(self) -> None:
        while self._kept and (self._bytes > MOST_BYTES or len(self._kept) > MOST_EXECUTIONS):
            tensor, size = self._kept.popleft()
            tensor.value = None
            self._bytes -= size


@functools.cache
def _item_size(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1 if dtype == "bool" else 32

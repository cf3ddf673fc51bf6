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
        self._bytes = 0

    def add(self, execution: Execution) -> None:
        # Before counting the new outputs, so that they are kept whatever their size.
        while self._kept and (self._bytes > MOST_BYTES or len(self._kept) > MOST_EXECUTIONS):
            tensor, size = self._kept.popleft()
            tensor.value = None
            self._bytes -= size
        for tensor in execution.outputs:
            size = math.prod(n or 0 for n in tensor.spec.shape or ()) * _item_size(tensor.spec.dtype)
            self._kept.append((tensor, size))
            self._bytes += size
        self._run.executions.append(execution)
        if len(self._run.executions) > MOST_EXECUTIONS:
            forgotten = self._run.executions.popleft()
            forgotten.inputs, forgotten.previous = (), None


@functools.cache
def _item_size(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1 if dtype == "bool" else 32

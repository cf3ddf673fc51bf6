"""The values of a stopped run, put into the index: the latest at once, and the rest while the stop lasts."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable

from tensordbg.engine.indexing.table import Entry, Table
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution
from tensordbg.store.index_format import Value
from tensordbg.tensors.text import summary, trouble_in

_SECONDS_AT_ONCE = 0.005
_MOST_ELEMENTS_AT_ONCE = 1 << 20
_MOST_OUTPUTS = 4


class Summaries:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Table, Entry, int, Execution]] = deque()
        # Which run and execution each entry's value is of.
        self._done: dict[Entry, tuple[int, int]] = {}

    def begin(self, table: Table, run: int, executions: Iterable[tuple[Entry | None, Execution]]) -> None:
        """The executions are latest first."""
        latest: dict[Entry, Execution] = {}
        times: dict[int, float] = {}
        for entry, execution in executions:
            if entry:
                latest.setdefault(entry, execution)
            if entry and execution.seconds is not None:
                times[entry.number] = times.get(entry.number, 0.0) + execution.seconds
        if times:
            table.times, table.has_new_values = {number: (run, each) for number, each in times.items()}, True
        jobs = [
            (table, entry, run, e) for entry, e in latest.items() if self._done.get(entry) != (run, e.index)
        ]
        with self._lock:
            self._waiting = deque(sorted(jobs, key=lambda job: _size(job[3]) > _MOST_ELEMENTS_AT_ONCE))
        deadline = time.monotonic() + _SECONDS_AT_ONCE
        while time.monotonic() < deadline and self.take_one(_MOST_ELEMENTS_AT_ONCE):
            pass

    def end(self) -> None:
        """Call before the script goes on, and may overwrite what is being read."""
        self._waiting = deque()
        with self._lock:
            return

    def take_one(self, most_elements: float = math.inf) -> bool:
        with self._lock:
            waiting = self._waiting
            if not waiting or _size(waiting[0][3]) > most_elements:
                return False
            table, entry, run, execution = waiting.popleft()
            outputs = execution.outputs[:_MOST_OUTPUTS]
            kept = [tensor.value for tensor in outputs]
            texts = [summary(self._values.view(tensor)) for tensor in outputs]
            # The console may have written to one meanwhile, which moves its value to a copy.
            is_intact = all(tensor.value is value for tensor, value in zip(outputs, kept, strict=True))
            if is_intact and any(tensor.is_kept for tensor in outputs):
                troubles = [trouble_in(self._values.view(tensor)) for tensor in execution.outputs]
                table.values[entry.number] = Value(run, texts, max(troubles))
                table.has_new_values, self._done[entry] = True, (run, execution.index)
            return True


def _size(execution: Execution) -> int:
    return sum(math.prod(size or 0 for size in tensor.spec.shape or ()) for tensor in execution.outputs)

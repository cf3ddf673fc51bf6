"""Which forward op each of autograd's nodes is the derivative of."""

import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mindspore.graph import api

from tensordbg.engine.checking.glances import Glance, glance
from tensordbg.engine.engine import Engine
from tensordbg.graph.node import Origin
from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.state import Cells, state

# MindSpore adds these by itself, on the way to the op that takes their result.
_HELPERS = re.compile("View|Contiguous|Slice|Transpose|Squeeze|ExpandDims|Reshape|Cast|Gather|Broadcast")
# In a script that never takes its gradients.
_MOST_NOTES = 50_000


@dataclass(slots=True)
class Note:
    op: str
    glance: Glance
    cells: Cells
    origin: Origin | None = None
    # For the check: its inputs and outputs, or their records, if they were worth keeping.
    inputs: Sequence[Any] = ()
    outputs: Sequence[Any] = ()
    # Of a compiled call: its `checking.replays.Replay`.
    replay: Any = None


class Links(threading.local):
    def __init__(self) -> None:
        self._by_number: dict[int, Note] = {}
        # By address. A method's result gets its autograd node after the hook, and shows it as an input.
        self._waiting: dict[int, Note] = {}

    def note(
        self, engine: Engine, name: str, args: Any, outputs: Sequence[Any], origin: Origin | None
    ) -> Note | None:
        """Call after each op. None if no gradient is being recorded."""
        if not api._pynative_executor.requires_grad():
            return None
        self.see(args)
        if len(self._by_number) + len(self._waiting) > _MOST_NOTES:
            self.clear()
        note = Note(name, glance(engine.positions), state.cells, origin)
        for output in outputs:
            if node := output._grad_node:
                self._by_number.setdefault(node._sequence_nr(), note)
            else:
                self._waiting[output._data_ptr()] = note
        return note

    def see(self, values: Any) -> None:
        for tensor in tensors.tensors_in(values) if self._waiting else ():
            node = tensor._grad_node
            if node and (note := self._waiting.get(tensor._data_ptr())) and note.op == node.name():
                self._by_number.setdefault(node._sequence_nr(), self._waiting.pop(tensor._data_ptr()))

    def walk(self, roots: Any) -> Iterator[tuple[Any, Note | None]]:
        """Each node that leads to them, but for the leaves."""
        self.see(roots)
        waiting, seen = [(each._grad_node, None) for each in tensors.tensors_in(roots)], set[int]()
        while waiting:
            node, taker = waiting.pop()
            if node is None or (number := node._sequence_nr()) in seen or node.is_leaf():
                continue
            seen.add(number)
            note = self._by_number.pop(number, None) or (taker if _HELPERS.search(node.name()) else None)
            yield node, note
            waiting += [(each, note) for each, _ in node.next_functions]  # type: ignore[misc]

    def clear(self) -> None:
        self._by_number.clear()
        self._waiting.clear()


links = Links()

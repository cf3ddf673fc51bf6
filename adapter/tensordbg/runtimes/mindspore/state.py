"""Where each thread is, among MindSpore's calls."""

import threading
import weakref
from typing import Any

from mindspore import nn

from tensordbg.engine.thread_state import ThreadState

# The innermost cell that is being called, and the same of those around it.
Cells = tuple[Any, "Cells"] | None
# Their modules hold the cells that only wrap a model for training.
_WRAPPERS = ("mindspore.nn.wrap", "mindspore.train", "mindspore.common.recompute")


class State(threading.local):
    # Within an op, compiled code or work of our own.
    is_unseen = False
    cells: Cells = None
    # Of cells, compiled functions and gradients.
    depth = 0
    # Compiled code is running as Python: for its nodes, or a second time for the check.
    is_in_graph = False
    is_replaying = False
    is_in_backward = False
    is_in_optimizer = False
    # Of the run that is under way.
    has_gradient = False
    has_optimizer = False


state = State()
_paths: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()


def is_seen(thread: ThreadState) -> bool:
    """Whether hooks act on a call. Of what the debugger itself runs, they act only on a replay."""
    return not state.is_unseen and (state.is_replaying or not thread.is_looking)


def scope(cells: Cells) -> str:
    """The path of the innermost cell. The outermost has none, and goes by its class."""
    chain = []
    while cells:
        cell, cells = cells
        chain += [cell] * (not type(cell).__module__.startswith(_WRAPPERS))
    path, root = "", None
    for cell in reversed(chain):
        if root is None or id(cell) not in _paths[root]:
            # Within another, this is a layer that was never registered.
            prefix, root = (
                ".".join(filter(None, [path, type(cell).__name__])) if root is not None else "",
                cell,
            )
            if root not in _paths:
                _paths[root] = {id(each): name for name, each in nn.Cell.cells_and_names(root)}
        path = ".".join(filter(None, [prefix, _paths[root][id(cell)]]))
    return path or (type(root).__name__ if chain else "")

"""`ops.Print` prints as ever. In a recording, each tensor is also saved under the text before it."""

import sys
from typing import Any

from mindspore import ops

from tensordbg.engine.engine import Engine
from tensordbg.graph.node import Node, Origin
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.state import state
from tensordbg.runtimes.patching import replaces


def install(engine: Engine) -> None:
    show, guard = ops.Print.__call__, engine.guard("recording what Print prints")

    def save(values: Any) -> None:
        frame, label = engine.positions.innermost_user_frame(sys._getframe()), "Print"
        stack = (engine.positions.of(frame).place,) if frame else ()
        node = Node(Origin((engine.new_graph_number(), "Print"), "Print", stack))
        for value in values:
            label = value.strip() if isinstance(value, str) else label
            for each in tensors.tensors_in(value):
                engine.recorder.log(
                    label,
                    Tensor(label, tensors.spec_of(each), tensors.copy_of(each)),
                    engine.last_run + 1,
                    node,
                )

    @replaces(ops.Print, "__call__")
    def save_and_print(self: Any, *args: Any) -> Any:
        if engine.recorder.is_on and not (state.is_unseen or engine.thread.is_looking):
            guard.call(save, args)
        return show(self, *args)

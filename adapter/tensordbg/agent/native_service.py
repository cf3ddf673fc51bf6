"""What the adapter may ask for native debugging. As in `service.py`, each public method is one call."""

import ctypes
import dataclasses
import os

import tensordbg
from tensordbg.agent import pydevd_life
from tensordbg.agent.holding import SIGNAL, Holder
from tensordbg.agent.host import DebugpyHost
from tensordbg.agent.pydevd_link import Json, Pydevd
from tensordbg.engine import board
from tensordbg.engine.stepping import Step
from tensordbg.engine.values import Values

_PR_SET_PTRACER = 0x59616D61


class NativeService:
    def __init__(self, host: DebugpyHost, pydevd: Pydevd) -> None:
        self._host, self._engine, self._pydevd = host, host.engine, pydevd
        self._holder: Holder | None = None

    # On pydevd's reader thread, whether or not the script is stopped.

    def allow_gdb(self, adapter: int) -> Json:
        """Returns the fields of a `native.script.Script`."""
        # Under Yama, this lets the adapter and its children attach. Without Yama it fails, harmlessly.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(adapter), 0, 0, 0)
        self._holder = self._holder or Holder(self._engine, self._pydevd, self._land)
        return {
            "process": os.getpid(),
            "board": self._engine.board.open(),
            "pipe": self._holder.pipe,
            "signal": SIGNAL,
            "holder": self._holder.thread,
            "libraries": self._pydevd.library_folders(),
            "debuggers": [os.path.dirname(tensordbg.__file__), pydevd_life.FOLDER],
        }

    def take_signal(self) -> None:
        assert self._holder
        self._holder.take_signal()

    def gdb_has_left(self) -> None:
        self._engine.board.is_on = False
        self.show_nodes(False)

    def show_nodes(self, is_on: bool) -> None:
        self._engine.board.shows_nodes = is_on
        self._engine.rearm()

    def release(self, landing: int) -> None:
        assert self._holder
        self._holder.release(landing)

    # On the stopped thread.

    def kernel_of_node(self, thread: int) -> Json | None:
        """None unless the node at the stop can be computed again, with no effect."""
        stop = self._engine.thread.stop
        if not (stop and stop.cursor.node.compute and all(each.is_kept for each in stop.cursor.inputs)):
            return None
        kernels = (each.kernels(stop.cursor.node.op) for each in self._engine.frameworks)
        return {
            "name": stop.cursor.node.name,
            "kernels": [dataclasses.asdict(each) for each in kernels if each],
        }

    def compute_again(self, thread: int) -> None:
        stop = self._engine.thread.stop
        assert stop and stop.cursor.node.compute
        node, frameworks = stop.cursor.node, self._engine.frameworks
        with frameworks.inspecting():
            values = list(map(Values(frameworks, None).operand, stop.cursor.inputs))
            with self._engine.board.posting(board.notice(node, node.name, stop.watch.run.number)):
                stop.cursor.node.compute(values)

    def _land(self) -> None:
        if self._engine.board.has_node():
            self._engine.set_step(Step("into"))
        else:
            self._host.pause()

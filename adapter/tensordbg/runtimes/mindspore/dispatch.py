"""Sees each op. The dispatch mode alone would miss indexing, and ops on what `ones` and the like return."""

import atexit
import sys
import threading
from collections.abc import Callable
from typing import Any

import mindspore
from mindspore._c_expression import _DisableMsDispatchMode, _DispatchGuardStack
from mindspore.graph import api
from mindspore.ops.auto_generate import gen_ops_prim
from mindspore.ops.operations.manually_defined import ops_def

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.checking.eager import Inspector
from tensordbg.runtimes.mindspore.links import links
from tensordbg.runtimes.mindspore.nodes import Nodes
from tensordbg.runtimes.mindspore.state import is_seen, state
from tensordbg.runtimes.patching import replaces

_BACKWARD = api._PyNativeExecutor.grad.__code__
_NOT_NODES = frozenset({"typeof", "Depend", "Shape", "DType", "Rank", "Size", "IsInstance", "Generator"})


def install(engine: Engine, nodes: Nodes, inspector: Inspector) -> None:
    checks, thread, untraced, wait = (
        engine.checks,
        engine.thread,
        engine.host.untraced,
        api._pynative_executor.sync,
    )

    def run(name: str, function: Callable[..., Any], args: Any, is_in_rule: bool = False) -> Any:
        """A rule is MindSpore's own for a derivative, whose results are checked as a whole."""
        if not is_seen(thread) or name in _NOT_NODES:
            return function(*args)
        is_node = engine.sees_eager_ops and not state.is_replaying
        is_checked = checks.is_on and not state.is_in_optimizer
        if not is_node and (not is_checked or (is_in_rule and name != "Add")):
            return function(*args)
        state.is_unseen = True
        try:
            begun = untraced(nodes.guard.call, nodes.begin, name, function, args) if is_node else None
            try:
                result = begun.run(function, args, wait) if begun else function(*args)
                # Ops run on other threads, and raise their errors at the next wait.
                outputs = [result] if type(result) is mindspore.Tensor else tensors.tensors_in(result)
                arrays = list(map(tensors.elements, outputs))
            except Exception as error:
                nodes.guard.call(nodes.fail, begun, name, function, args, error)
                raise
            note = (
                None
                if is_in_rule
                else untraced(
                    nodes.guard.call, links.note, engine, name, args, outputs, begun and begun.origin
                )
            )
            if is_checked:
                untraced(
                    checks.guard.call,
                    inspector.after_op,
                    name,
                    function,
                    args,
                    outputs,
                    arrays,
                    note,
                    is_in_rule,
                )
            if begun:
                untraced(nodes.guard.call, nodes.finish, begun, outputs)
            return result
        finally:
            state.is_unseen = False

    class Mode(mindspore.MsDispatchMode):  # type: ignore[misc]
        def __ms_dispatch__(self, func: Any, args: Any, kwargs: Any = None) -> Any:
            caller = sys._getframe().f_back if state.is_in_backward else None
            return run(func.name, func, args, caller is not None and caller.f_code is _BACKWARD)

    def directly(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        def call_as_op(*args: Any) -> Any:
            if state.is_unseen:
                return function(*args)
            with _DisableMsDispatchMode():
                return run(name or args[0].name, function, args)

        return call_as_op

    for module in (gen_ops_prim, ops_def):
        vars(module).update(
            {name: directly(each) for name, each in vars(module).items() if name.startswith("pyboost_")}
        )
    mindspore.Tensor.__getitem__ = directly(mindspore.Tensor.__getitem__, "GetItem")
    mindspore.Tensor.__setitem__ = directly(mindspore.Tensor.__setitem__, "SetItem")
    engine.positions.hooks_under_c.add(Mode.__ms_dispatch__.__code__)
    _keep_on_each_thread(Mode())
    if checks.is_on:
        # The check waits for each op, and handing that to another thread and back costs more than the op.
        mindspore.runtime.launch_blocking()


def _keep_on_each_thread(mode: Any) -> None:
    """For good, so that it stays beneath the script's own modes."""
    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    @replaces(threading.Thread, "_bootstrap_inner")
    def start_watched(self: threading.Thread) -> None:
        _DispatchGuardStack.push(mode)
        try:
            start_thread(self)
        finally:
            # A thread that ends with a mode on would need the interpreter's lock after it has left Python.
            _DispatchGuardStack.clear()

    _DispatchGuardStack.push(mode)
    atexit.register(_DispatchGuardStack.clear)

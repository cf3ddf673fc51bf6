"""Keeps our dispatch mode on each thread for as long as it is wanted, and no longer.

PyTorch takes other paths through some ops while any mode is on, so an idle mode would change results.
Only a thread itself can change its modes, so each does that at the next of our hooks that it reaches.
"""

import atexit
import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import _C
from torch.utils._python_dispatch import TorchDispatchMode

from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Guard
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch import kernels, memory, ops, tensors

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


class State(threading.local):
    # Our mode was on this thread's stack when that was last looked at.
    is_on = False
    # Likewise, the key of `kernels` was among its keys: for the index, or for the checks.
    is_sketching = is_checking = False
    # Within that key's kernel, which is entered again only for a negated tensor or from a stop.
    is_in_kernel = False
    # Within an optimizer's step that the checks take for one node.
    is_quiet = False
    # The mode whose hook is running, which PyTorch has taken off the stack meanwhile.
    dispatching: "Mode | None" = None
    # Within a call of a compiled function: one that runs compiled, or one that runs for its nodes.
    is_compiled = False
    is_in_graph = False
    draws_like_inductor = False
    # Autograd's next number when an op was last seen.
    sequence = 0
    has_been_on = False


state = State()


class Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, handle: Handler) -> None:
        super().__init__()
        self._handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Skipping would import Dynamo, which takes seconds.
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outer, state.dispatching, state.is_on = state.dispatching, self, True
        try:
            # A stop can come just before this hook, find the mode gone, and put it on a second time.
            return (
                function(*args, **kwargs or {})
                if outer is self
                else self._handle(function, args, kwargs or {})
            )
        finally:
            state.dispatching = outer

    @contextlib.contextmanager
    def on_top(self) -> Iterator[None]:
        # Unlike `with mode`, this leaves PyTorch's flags for all threads as they are.
        _C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            _C._pop_torch_dispatch_stack(None)


def run_unseen(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an op that is no node, and keeps the values that it overwrites."""
    op = _Switch.guard.call(_before_writes, function, args, kwargs)
    return op.call(function, args, kwargs) if op else function(*args, **kwargs)


def _before_writes(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ops.Op:
    op = ops.describe(function)
    with tensors.unseen():
        for tensor in op.written_tensors(op.named(args, kwargs)):
            memory.before_write(tensor)
    return op


def is_tracing() -> bool:
    """Whether ops here run on stand-ins, as for `torch.export`."""
    return any(each.is_infra_mode() for each in _stack())


class _Switch:
    engine: Engine
    mode: Mode
    guard: Guard
    was_needed = False


def sync() -> None:
    """Call on a thread of the script's."""
    _set(_Switch.engine.needs_eager_nodes and not state.is_compiled)
    is_sketching = is_sketch_wanted()
    is_checking = _Switch.engine.checks.is_on and not (state.is_compiled or state.is_quiet)
    if is_sketching and not state.is_sketching:
        state.sequence = torch._C._autograd._get_sequence_nr()
    if is_sketching or is_checking or state.has_been_on:
        state.is_sketching, state.is_checking, state.has_been_on = is_sketching, is_checking, True
        _C._dispatch_tls_set_dispatch_key_included(kernels.KEY, is_sketching or is_checking)


def is_sketch_wanted() -> bool:
    engine = _Switch.engine
    return engine.observer.is_awake and not (engine.needs_eager_nodes or state.is_compiled)


def stop_sketching() -> None:
    state.is_sketching = False
    _C._dispatch_tls_set_dispatch_key_included(kernels.KEY, state.is_checking)


def _set(is_wanted: bool) -> None:
    if state.dispatching or not (is_wanted or state.is_on) or is_tracing():
        return
    modes = _stack()
    if modes.count(_Switch.mode) != is_wanted:
        # Ours goes beneath the script's, which expect to be on top when they leave.
        for _ in modes:
            _C._pop_torch_dispatch_stack(None)
        for each in [_Switch.mode] * is_wanted + [each for each in modes if each is not _Switch.mode]:
            _C._push_on_torch_dispatch_stack(each)
        state.sequence = torch._C._autograd._get_sequence_nr()
        state.has_been_on = True
    state.is_on = is_wanted
    mend_keys()


def mend_keys(is_forced: bool = False) -> None:
    """Call after one of PyTorch's guards has put back the dispatch keys from before a change of modes."""
    if not is_forced and (not state.has_been_on or state.dispatching):
        return
    for key in (_C.DispatchKey.Python, _C.DispatchKey.PythonTLSSnapshot):
        _C._dispatch_tls_set_dispatch_key_included(key, _C._len_torch_dispatch_stack() > 0)
    _C._dispatch_tls_set_dispatch_key_included(kernels.KEY, state.is_sketching or state.is_checking)


def _stack() -> list[Any]:
    return [_C._get_dispatch_stack_at(index) for index in range(_C._len_torch_dispatch_stack())]


def install(engine: Engine, handle: Handler, kernel: Callable[..., Any]) -> None:
    kernels.install(engine, kernel)
    _Switch.engine, _Switch.mode = engine, Mode(handle)
    engine.positions.hooks_under_c.add(Mode.__torch_dispatch__.__code__)
    _Switch.guard = guard = engine.guard("watching PyTorch's ops")
    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]
    leave_inference = torch.inference_mode.__exit__

    @replaces(threading.Thread, "_bootstrap_inner")
    def start_watched(self: threading.Thread) -> None:
        guard.call(sync)
        start_thread(self)
        # A thread that ends with a mode on would need the interpreter's lock after it has left Python.
        guard.call(_set, False)

    @replaces(torch.inference_mode, "__exit__")
    def leave_and_mend(self: Any, *args: Any) -> None:
        leave_inference(self, *args)
        mend_keys()

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)  # type: ignore[untyped-decorator]
    def sync_main_thread(_: object) -> int:
        # This may interrupt anything, and only putting the mode on is safe everywhere.
        if engine.needs_eager_nodes and not state.is_on:
            guard.call(sync)
        return 0

    def rearm() -> None:
        if engine.needs_eager_nodes and not _Switch.was_needed:
            ctypes.pythonapi.Py_AddPendingCall(sync_main_thread, None)
        _Switch.was_needed = engine.needs_eager_nodes

    engine.on_rearm.append(rearm)
    engine.on_thread.append(lambda: guard.call(sync))
    atexit.register(guard.call, _set, False)
    rearm()
    sync()

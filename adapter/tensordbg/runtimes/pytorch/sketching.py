"""Sees ops for the source index, through a dispatch key that PyTorch leaves unused.

A dispatch mode will not do for that. It is there without being asked for, and while any mode is on,
PyTorch computes some things in another way, which rounds differently.
"""

import ctypes
import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import _C, _ops
from torch.multiprocessing.reductions import StorageWeakRef

from tensordbg.engine.engine import Engine
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.pytorch import ops, tensors

_NAME = "Fake"
KEY: Any = _C._parse_dispatch_key(_NAME)
_KEYS = _C.DispatchKeySet(KEY)
# A tensor that has been through Python cannot become a subclass's, as in `MyTensor([1, 2])`.
_UNSEEN = ops.NOT_NODES | {"lift_fresh"}


def install(engine: Engine, handle: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> bool:
    """Whether it could. A fallback would be less to register, but one in Python fails for subclasses."""
    if _C._dispatch_has_backend_fallback(KEY) or _C._dispatch_get_registrations_for_dispatch_key(_NAME):
        engine.say_once(
            "With this PyTorch, lines of eager code show their nodes only once you step through them."
        )
        return False

    def kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
        with _C._ExcludeDispatchKeyGuard(_KEYS), _C.DisableTorchFunction():
            return handle(_overload(name), args, kwargs)

    others, aten = (_C._dispatch_library("IMPL", space, _NAME) for space in ("_", "aten"))
    others.fallback_fallthrough(_NAME)
    for space, _, name in (each.partition("::") for each in _C._dispatch_get_all_op_names()):
        if space == "aten" and name.partition(".")[0] not in _UNSEEN:
            aten.impl(name, KEY, functools.partial(kernel, name))
    # For good: a thread may still run an op while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((others, aten)))
    _ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(KEY)
    for operator in _ops._higher_order_ops.values():
        operator.fallthrough(KEY)
    engine.positions.hooks_under_c.add(kernel.__code__)
    return True


@functools.cache
def _overload(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


class Makers:
    """As `Memory`, but it only knows which node made each tensor. Call within `tensors.unseen`."""

    def __init__(self) -> None:
        self._current: dict[int, dict[Hashable, Tensor]] = {}
        self._last_written: dict[int, Tensor] = {}
        # They hold no memory, and keep each storage's address from being used again.
        self._storages: dict[int, StorageWeakRef] = {}

    def find(self, name: str, value: Any) -> Tensor:
        storage = tensors.storage_of(value) if tensors.is_dense(value) else 0
        known = self._current.get(storage, {}).get(tensors.identity(value)) or self._last_written.get(storage)
        # Noting an unknown one keeps a later view of all of it from passing for its maker.
        return known or self.add(name, value)

    def add(self, name: str, value: Any, is_written: bool = False) -> Tensor:
        tensor = Tensor(name, tensors.spec_of(value))
        if tensors.is_dense(value):
            storage = tensors.storage_of(value)
            if storage not in self._storages:
                self._storages[storage] = StorageWeakRef(value.untyped_storage())
            if is_written:
                self._current[storage], self._last_written[storage] = {}, tensor
            self._current.setdefault(storage, {}).setdefault(tensors.identity(value), tensor)
        return tensor

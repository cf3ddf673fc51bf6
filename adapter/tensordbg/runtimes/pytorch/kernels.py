"""Sees ops by default, through a dispatch key that PyTorch leaves unused.

A dispatch mode will not do for that: while any mode is on, PyTorch computes some things in another way,
which rounds differently.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import _C, _ops

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.pytorch import ops

_NAME = "Fake"
KEY: Any = _C._parse_dispatch_key(_NAME)
KEYS = _C.DispatchKeySet(KEY)
# A tensor that has been through Python cannot become a subclass's, as in `MyTensor([1, 2])`.
_UNSEEN = ops.NOT_NODES - {"_local_scalar_dense"} | {"lift_fresh"}
# The common ones. Only the index needs them, and they are half of a transformer's ops.
VIEWS = frozenset(
    {"t", "view", "_unsafe_view", "transpose", "permute", "expand", "squeeze", "unsqueeze", "select", "slice"}
    | {"split", "split_with_sizes", "unbind", "as_strided", "diagonal", "unfold", "_reshape_alias"}
)


def install(engine: Engine, kernel: Callable[..., Any]) -> bool:
    """Whether it could. The kernel takes the op's name first, and has to exclude the key.

    A fallback would be less to register, but one in Python fails for subclasses.
    """
    if _C._dispatch_has_backend_fallback(KEY) or _C._dispatch_get_registrations_for_dispatch_key(_NAME):
        engine.checks.cannot_watch(
            "With this PyTorch, eager code is not checked, and its lines show nodes only once you step them."
        )
        return False
    others, aten = (_C._dispatch_library("IMPL", space, _NAME) for space in ("_", "aten"))
    unseen = _UNSEEN | VIEWS if engine.observer.guard.broken else _UNSEEN
    others.fallback_fallthrough(_NAME)
    for space, _, name in (each.partition("::") for each in _C._dispatch_get_all_op_names()):
        if space == "aten" and name.partition(".")[0] not in unseen:
            aten.impl(name, KEY, functools.partial(kernel, name))
    # For good: a thread may still run an op while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((others, aten)))
    _ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(KEY)
    for operator in _ops._higher_order_ops.values():
        operator.fallthrough(KEY)
    engine.positions.hooks_under_c.add(kernel.__code__)
    return True


def overload(name: str) -> Any:
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")

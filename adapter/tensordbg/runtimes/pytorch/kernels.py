"""Sees ops by default, through a dispatch key that is otherwise on only for a rare kind of tensor.

A dispatch mode will not do for that: while any mode is on, PyTorch computes some things in another way,
which rounds differently. Nor will an unused key: each is above autograd, or counts as a backend's.
"""

import ctypes
import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import _C, _ops

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch import negation, ops

KEY, KEYS = negation.KEY, negation.KEYS
# A tensor that has been through Python cannot become a subclass's, as in `MyTensor([1, 2])`.
_UNSEEN = ops.NOT_NODES - {"_local_scalar_dense"} | {"lift_fresh", "to"}
# The common ones. Only the index needs them, and they are half of a transformer's ops.
VIEWS = frozenset(
    {"t", "view", "_unsafe_view", "transpose", "permute", "expand", "squeeze", "unsqueeze", "select", "slice"}
    | {"split", "split_with_sizes", "unbind", "as_strided", "diagonal", "unfold", "_reshape_alias"}
)


def install(engine: Engine, kernel: Callable[..., Any]) -> None:
    """The kernel takes the op's name first. It takes the key off, and leaves inner calls to `negation`."""
    aten = lasting_library("aten")
    unseen = _UNSEEN | VIEWS if engine.observer.guard.broken else _UNSEEN
    with warnings.catch_warnings(action="ignore"):
        for space, _, name in (each.partition("::") for each in _C._dispatch_get_all_op_names()):
            if space == "aten" and name.partition(".")[0] not in unseen:
                aten.impl(name, KEY, functools.partial(kernel, name))
    _ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(KEY)
    for operator in _ops._higher_order_ops.values():
        operator.fallthrough(KEY)
    engine.positions.hooks_under_c.add(kernel.__code__)
    create, guard = _ops.OpOverloadPacket.__init__, engine.guard("following PyTorch's custom ops")

    @replaces(_ops.OpOverloadPacket, "__init__")
    def create_and_let_pass(self: Any, *args: Any, **kwargs: Any) -> None:
        create(self, *args, **kwargs)
        guard.call(_let_pass, self)


def _let_pass(packet: Any) -> None:
    for schema in filter(negation.is_refused, _C._jit_get_schemas_for_operator(packet._qualified_op_name)):
        name = f"{schema.name}.{schema.overload_name}".rstrip(".")
        if _C._dispatch_has_kernel(name) and not _C._dispatch_has_kernel_for_dispatch_key(name, KEY):
            lasting_library(name.partition("::")[0]).impl(name, KEY, torch.library.fallthrough_kernel)


@functools.cache
def lasting_library(namespace: str) -> Any:
    library = _C._dispatch_library("IMPL", namespace, KEY.name)
    # For good: a thread may still run an op while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return library


def overload(name: str) -> Any:
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")

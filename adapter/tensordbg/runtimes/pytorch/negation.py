"""What PyTorch does at the dispatch key that `kernels` borrows, which is that of lazily negated tensors.

They are rare: `x.conj().imag` is one. Most kernels would miss the sign, so they are given copies.
"""

from typing import Any

import torch
from torch import _C
from torch.utils._pytree import tree_map_only

from tensordbg.runtimes.pytorch import ops

KEY = ops.CHECKING
KEYS = _C.DispatchKeySet(KEY)
# These mind the sign themselves. Read before our kernels are among them.
_AWARE = frozenset(_C._dispatch_get_registrations_for_dispatch_key(KEY.name))


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs the op as if we had no kernel for it."""
    was_included = _C._dispatch_tls_is_dispatch_key_included(KEY)
    _C._dispatch_tls_set_dispatch_key_included(KEY, False)
    try:
        if not any(each.is_neg() for each in ops.tensors_in([*args, *kwargs.values()])):
            return function._op(*args, **kwargs)
        if function.is_view or function.name() in _AWARE:
            with _C._ExcludeDispatchKeyGuard(KEYS):
                return function._op(*args, **kwargs)
        return _call_on_copies(function, args, kwargs)
    finally:
        _C._dispatch_tls_set_dispatch_key_included(KEY, was_included)


def _call_on_copies(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    op, originals = ops.describe(function), dict[int, Any]()

    def resolved(tensor: Any) -> Any:
        if not tensor.is_neg():
            return tensor
        copy = tensor.clone()
        originals[id(copy)] = tensor
        return copy

    args, kwargs = tree_map_only(torch.Tensor, resolved, (args, kwargs))
    result = function._op(*args, **kwargs)
    for copy in op.written_tensors(op.named(args, kwargs)):
        if (original := originals.get(id(copy))) is not None:
            (original if original.shape == copy.shape else original.resize_(copy.shape)).copy_(copy)
    return tree_map_only(torch.Tensor, lambda each: originals.get(id(each), each), result)


def is_refused(schema: Any) -> bool:
    """PyTorch raises an error at this key for an op that writes one argument and gives a view of another."""
    aliases = (each.alias_info for each in schema.arguments)
    return len({each.is_write for each in aliases if each}) > 1

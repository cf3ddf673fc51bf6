"""The cheapest test of a tensor for NaN and Inf: whether its sum is finite."""

from cmath import isfinite
from typing import Any

import torch

from tensordbg.runtimes.pytorch import cuda

# For each type, the one to sum in.
SUMS = dict.fromkeys([torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.complex128])
SUMS[torch.float16] = torch.float32
# A subclass may have no elements of its own.
PLAIN = (torch.Tensor, torch.nn.Parameter)


def is_readable(tensor: Any) -> bool:
    """Reading a number from a lazy device or within a CUDA graph would change the program."""
    if type(tensor) not in PLAIN or tensor.dtype not in SUMS or tensor.is_nested:
        return False
    is_at_hand = tensor.is_cpu or tensor.is_mps or (tensor.is_cuda and not cuda.is_capturing())
    return bool(is_at_hand and (tensor.layout is torch.strided or tensor.is_sparse))


def stored(tensor: Any) -> Any:
    return tensor._values() if tensor.is_sparse else tensor


def is_bad(tensor: Any) -> bool:
    """Call within `tensors.unseen`."""
    if not is_readable(tensor) or tensor._is_zerotensor():
        return False
    values = stored(tensor).detach()
    try:
        return not isfinite(values.sum(dtype=SUMS[tensor.dtype]).item()) and not bool(values.isfinite().all())
    except torch.AcceleratorError:
        # A kernel has failed, of which the script hears at its next op.
        return False


def bad_among(candidates: list[Any]) -> list[Any]:
    """With one wait for each device, however many they are."""
    found, elsewhere = 0.0, dict[object, list[Any]]()
    with torch._C._AutoDispatchBelowADInplaceOrView():
        for each in candidates:
            if type(each) in PLAIN and each.is_cpu and each.layout is torch.strided and not each.is_nested:
                found += each.sum(dtype=SUMS[each.dtype]).item() if each.dtype in SUMS else 0
            elif is_readable(each):
                elsewhere.setdefault(each.device, []).append(stored(each))
        try:
            for group in elsewhere.values():
                found += torch.stack([each.sum(dtype=SUMS[each.dtype]) for each in group]).sum().item()
        except torch.AcceleratorError:
            return []
    return [] if isfinite(found) else list(filter(is_bad, candidates))


def is_mask(tensor: Any) -> bool:
    return bool(((tensor == 0) | (tensor == 1) | tensor.isinf()).all())

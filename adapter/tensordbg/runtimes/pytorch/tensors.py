"""Reading a tensor without changing it, or anything that it is part of."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch._C import _functorch

from tensordbg.graph.run import NOT_COMPUTED
from tensordbg.runtimes.pytorch import cuda
from tensordbg.tensors.device import Library
from tensordbg.tensors.view import Spec, TensorView, mapped_remark, view_of_array

_IN_NUMPY = frozenset(
    [torch.bool, torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128]
    + [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
_CAPTURING = f"{NOT_COMPUTED}: a CUDA graph is being captured"
_SPARSE_INDICES = {
    torch.sparse_coo: ["_indices"],
    **{layout: ["crow_indices", "col_indices"] for layout in (torch.sparse_csr, torch.sparse_bsr)},
    **{layout: ["ccol_indices", "row_indices"] for layout in (torch.sparse_csc, torch.sparse_bsc)},
}


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Our own ops pass by the script's modes, subclasses and transforms."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
        torch._C._DisableTorchDispatch(),
        cuda.waits_allowed(),
    ):
        yield


def unwrap(tensor: Any) -> tuple[Any, list[int]]:
    """What `torch.func` has wrapped, and the axis of each `vmap`, outermost first."""
    axes: list[int] = []
    while _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_batchedtensor(tensor):
            axes.insert(0, _functorch.maybe_get_bdim(tensor))
        tensor = _functorch.get_unwrapped(tensor)
    return tensor, axes


def is_wrapper(tensor: Any) -> bool:
    """A subclass that runs its ops itself, such as a DTensor."""
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


def is_dense(tensor: Any) -> bool:
    """Whether its elements are where its storage, offset and strides say."""
    if isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin):
        return False
    is_special = tensor.is_nested or tensor.is_meta or tensor.is_quantized or tensor._is_zerotensor()
    return tensor.layout is torch.strided and not is_special and not is_wrapper(tensor)


def storage_of(tensor: Any) -> int:
    return int(torch._C._storage_address(tensor))


def identity(tensor: Any) -> Hashable:
    """Equal for a parameter, its `.data` and the copy of it that autograd has saved."""
    if not is_dense(tensor):
        return id(tensor)
    place = (storage_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride())
    return *place, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def spec_of(tensor: Any) -> Spec:
    dtype = dtype_of(tensor)
    if tensor.is_nested:
        return Spec(dtype, (tensor.size(0), *[None] * (tensor.dim() - 1)))
    # While Dynamo traces, a size may be a symbol, which knows what it stands for in this call.
    return Spec(dtype, tuple(size if isinstance(size, int) else size.node.hint for size in tensor.shape))


def _to_host(tensor: Any) -> Any:
    with unseen():
        tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
        if tensor.dtype not in _IN_NUMPY:
            tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
        # numpy() would forbid resizing the script's tensor from then on.
        return np.from_dlpack(tensor)


def _widen(tensor: Any, kind: str) -> Any:
    if kind == "int":
        return tensor.long()
    return tensor.double() if tensor.dtype is torch.float64 else tensor.float()


def _gather(tensor: Any, indices: tuple[Any, ...]) -> Any:
    return tensor[tuple(torch.as_tensor(each, device=tensor.device) for each in indices)]


LIBRARY = Library(torch, _to_host, _widen, _gather, unseen)


def view_of(tensor: Any) -> TensorView:
    tensor, axes = unwrap(tensor)
    if isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin):
        return TensorView(Spec("", None), note="not initialized")
    with torch._C.DisableTorchFunction():
        if is_wrapper(tensor):
            return _view_wrapper(tensor)
        with unseen():
            view = _view_plain(tensor.detach())
            gradient = tensor.grad if tensor.is_leaf or tensor.retains_grad else None
    return dataclasses.replace(view, remark=mapped_remark(axes), gradient=gradient)


def _view_plain(tensor: Any) -> TensorView:
    spec = spec_of(tensor)
    if tensor.is_meta:
        return TensorView(spec, device="meta")
    if tensor.is_cuda and cuda.is_capturing():
        return TensorView(spec, note=_CAPTURING, device=str(tensor.device))
    if tensor.is_nested:
        rows = tensor.unbind()
        return _view_ragged(spec, torch.cat([row.reshape(-1) for row in rows]), {"rows": rows})
    if tensor.layout in _SPARSE_INDICES:
        # A gradient's entries for one index are summed only when they are needed.
        tensor = tensor.coalesce() if tensor.is_sparse else tensor
        parts = {
            name.strip("_"): getattr(tensor, name)() for name in [*_SPARSE_INDICES[tensor.layout], "values"]
        }
        note = f"sparse, {parts['values'].numel()} stored"
        return dataclasses.replace(_view_plain(parts["values"]), spec=spec, note=note, parts=parts)
    if tensor.is_quantized:
        return dataclasses.replace(_view_plain(tensor.dequantize()), spec=spec, note="dequantized")
    if not is_dense(tensor):
        tensor = tensor.to_dense().clone()
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        return TensorView(spec, note="storage freed")
    if tensor.is_cpu and tensor.dtype in _IN_NUMPY:
        return view_of_array(_to_host(tensor), spec.dtype)
    device = "" if tensor.is_cpu else str(tensor.device)
    return view_of_array(LIBRARY.elements(tensor, spec.dtype), spec.dtype, device)


def _view_wrapper(tensor: Any) -> TensorView:
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else []
    parts = {name.strip("_"): getattr(tensor, name) for name in names}
    if tensor.is_nested:
        with unseen():
            return _view_ragged(spec_of(tensor), tensor._values.detach(), parts)
    return TensorView(spec_of(tensor), note=type(tensor).__name__, parts=parts)


def _view_ragged(spec: Spec, values: Any, parts: dict[str, Any]) -> TensorView:
    note = f"ragged, {values.numel()} values"
    return dataclasses.replace(_view_plain(values), spec=spec, note=note, parts=parts)

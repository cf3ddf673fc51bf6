"""Facts about an op, from its schema."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

# They compute nothing: PyTorch's own bookkeeping, and memory that holds no values yet.
NOT_NODES = frozenset(
    ["detach", "detach_", "alias", "_local_scalar_dense", "record_stream", "resize_", "set_"]
    + [prefix + name for prefix in ("", "new_") for name in ("empty", "empty_strided")]
    + ["empty_like", "empty_permuted"]
)
# The ops of `torch.distributed`, with the names that users know. They are not nodes, since they end later.
COLLECTIVES = {
    op: name
    for name, listed in {
        "all_reduce": "allreduce_ allreduce_coalesced_",
        "all_gather": "allgather_ _allgather_base_ allgather_coalesced_ allgather_into_tensor_coalesced_",
        "all_to_all": "alltoall_ alltoall_base_",
        "reduce_scatter": "reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_",
        "recv": "recv_ recv_any_source_",
        "send": "send",
        **{name: f"{name}_" for name in ("broadcast", "gather", "reduce", "scatter")},
    }.items()
    for op in listed.split()
}
# The schemas of the batch norms do not say that these are written.
_STATISTICS = ("running_mean", "running_var")
_COUNTING_WRITES = torch._C.DispatchKey.ADInplaceOrView
# That of `kernels`.
CHECKING: Any = torch._C.DispatchKey.Negative


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    parameters: tuple[str, ...]
    written: frozenset[str]
    is_node: bool
    is_random: bool
    # Dispatch keys that the ops inside it have to pass, although a mode has switched them off.
    inner_keys: tuple[Any, ...] = ()

    @property
    def is_repeatable(self) -> bool:
        """On copies of its inputs. A higher-order op has no parameters of its own."""
        return bool(self.parameters) and not (
            self.is_random or self.name.startswith(("_foreach", "_amp", "_fused"))
        )

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = self.parameters or (f"input {n}" for n in range(len(args)))
        return dict(zip(names, args, strict=False)) | kwargs

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """From within a mode."""
        if not self.inner_keys:
            return function(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            for key in self.inner_keys:
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
            return function(*args, **kwargs)

    def written_tensors(self, arguments: dict[str, Any]) -> list[Any]:
        names = (*self.written, *(_STATISTICS if arguments.get("training") else ()))
        return [tensor for name in arguments if name in names for tensor in tensors_in(arguments[name])]


@functools.cache
def describe(function: Any) -> Op:
    if not isinstance(function, torch._ops.OpOverload):
        return Op(function.name(), (), frozenset(), is_node=True, is_random=False)
    schema, name = function._schema, function.overloadpacket.__name__
    if function.namespace == "c10d":
        # Its schema does not say what it writes.
        parameters, is_writing = tuple(each.name for each in schema.arguments), name.endswith("_")
        return Op(name, parameters, frozenset(parameters[:is_writing]), is_node=False, is_random=False)
    written = frozenset(
        each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write
    )
    has_result = bool(written) or any("Tensor" in str(each.type) for each in schema.returns)
    is_node = has_result and name not in NOT_NODES and function.namespace != "profiler"
    # A `foreach` op writes by calling other ops, which count the writes for autograd.
    counts_writes = not written or function.has_kernel_for_dispatch_key(_COUNTING_WRITES)
    is_custom = function.namespace not in ("aten", "c10d", "profiler")
    is_random = torch.Tag.nondeterministic_seeded in function.tags
    return Op(
        name,
        tuple(each.name for each in schema.arguments),
        written,
        is_node,
        is_random,
        (_COUNTING_WRITES,) * (not counts_writes) + (CHECKING,) * is_custom,
    )


def has_tensors(value: Any) -> bool:
    return any(True for _ in tensors_in(value))


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)

"""What the engine may ask about PyTorch's objects."""

import contextlib
import re
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure, failure_of
from tensordbg.engine.members import UNKNOWN
from tensordbg.engine.ports import Framework, Kernels, Model, Preview, Stage
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.pytorch import cuda, datasets, memory, mode, post_mortem, tensors
from tensordbg.runtimes.pytorch.memory import Memory, Variable
from tensordbg.tensors.view import TensorView, mapped_remark

_SEQUENCES = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ParameterList)
_MAPPINGS = (torch.nn.ModuleDict, torch.nn.ParameterDict)
_WATCHING_ADVICE = (
    "The failed op's inputs are gone, and computing them again could repeat an effect. To see them, set a "
    "function breakpoint on * with the condition False, and run again."
)


class PyTorch(Framework):
    is_own_operand = True
    live_attributes = frozenset({"grad", "grad_fn", "requires_grad", "is_leaf"})

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._keeping_values = mode.Mode(mode.run_unseen)

    def is_tensor_type(self, kind: type) -> bool:
        return issubclass(kind, torch.Tensor)

    def view(self, tensor: Any) -> TensorView:
        return tensors.view_of(tensor)

    def unwrap(self, tensor: Any) -> object:
        return tensors.unwrap(tensor)[0]

    def identity(self, tensor: Any) -> Hashable:
        with tensors.unseen():
            return tensors.identity(tensors.unwrap(tensor)[0])

    def keep(self, tensor: Any) -> Callable[[], object] | None:
        watch, (value, axes) = self._engine.thread.eager, tensors.unwrap(tensor)
        with tensors.unseen():
            # A parameter shows what it holds now.
            if watch is None or isinstance(value, torch.nn.Parameter) or not tensors.is_dense(value):
                return None
            records = Memory.of(watch)
            record = records.find("", value)
        original, memory = weakref.ref(tensor), weakref.ref(records)

        def kept() -> object:
            if axes:
                return Tensor(
                    record.name, record.spec, record.value, record.producer, remark=mapped_remark(axes)
                )
            live, records = original(), memory()
            with tensors.unseen():
                return live if live is not None and records and records.shares(record, live) else record

        return kept

    def member(self, owner: Any, name: str) -> object:
        if name == "grad" and isinstance(owner, torch.Tensor):
            with tensors.unseen():
                return owner.grad if owner.is_leaf else UNKNOWN
        if isinstance(owner, torch.nn.Module):
            tables = (vars(owner).get(kind, {}) for kind in ("_parameters", "_buffers", "_modules"))
            return next((table[name] for table in tables if name in table), UNKNOWN)
        return UNKNOWN

    def is_model_type(self, kind: type) -> bool:
        return issubclass(kind, torch.nn.Module)

    def model(self, value: Any) -> Model:
        own = (*value._modules.items(), *value._parameters.items(), *value._buffers.items())
        parts = {_path(value, name): part for name, part in own if part is not None}
        settings = (
            value.extra_repr() if not value._modules and not isinstance(value, _SEQUENCES + _MAPPINGS) else ""
        )
        return Model(value._get_name() + (settings and f"({settings})"), parts)

    def kernels(self, op: str) -> Kernels:
        name = re.escape(op.strip("_"))
        return Kernels(
            rf"_ZN2at6native\d+(structured_)?(ufunc_)?_?{name}_?(_(out|cpu|cuda|CPU|CUDA))*(4impl)?E\w*"
        )

    def is_dataset_type(self, kind: type) -> bool:
        return datasets.is_dataset_type(kind)

    def stage(self, dataset: Any) -> Stage:
        return datasets.stage_of(dataset)

    def preview(self, dataset: Any, count: int) -> Preview:
        return datasets.preview(dataset, count)

    def is_building(self) -> bool:
        return mode.state.is_in_graph

    def makes_nodes(self, used: object) -> bool:
        if not mode.state.is_in_graph:
            return False
        module = getattr(used, "__module__", None) if callable(used) and not isinstance(used, type) else None
        return isinstance(used, torch.Tensor) or module in ("torch", "torch.nn.functional", "torch._C._nn")

    def variable(self, value: Any) -> object | None:
        return Variable(value) if isinstance(value, torch.Tensor) else None

    @contextlib.contextmanager
    def inspecting(self) -> Iterator[None]:
        with (
            self._engine.looking(),
            torch.set_grad_enabled(False),
            torch._C._DisableFuncTorch(),
            torch.random.fork_rng(cuda.generators()),
            cuda.waits_allowed(),
            self._keeping_values.on_top(),
        ):
            yield

    def record(self, tensor: Any) -> object:
        with tensors.unseen():
            return Memory.of(self._engine.eager_run()).find("", tensors.unwrap(tensor)[0])

    def overwrite(self, record: Tensor, elements: Any) -> bool:
        live: Any = record.value
        records = Memory.of(self._engine.thread.eager or self._engine.eager_run())
        with tensors.unseen(), torch.inference_mode(live.is_inference()):
            is_expanded = any(
                size > 1 and not step for size, step in zip(live.shape, live.stride(), strict=True)
            )
            if is_expanded or not records.is_alias(record):
                return False
            memory.before_write(live)
            # Autograd may have saved the tensor, and would refuse one that has been written since.
            live.data.copy_(torch.from_numpy(elements))
            records.adopt(record, live, is_written=True)
        return True

    def may_share_memory(self, tensor: Any, other: Any) -> bool:
        with tensors.unseen():
            return tensors.is_dense(other) and tensors.storage_of(tensor) == tensors.storage_of(other)

    def post_mortem(self, error: BaseException) -> Failure | None:
        with self.inspecting():
            return post_mortem.examine(self._engine, error)

    def explain(self, error: BaseException) -> str | None:
        is_about_shapes = isinstance(error, RuntimeError) and re.search(
            "size of tensor|shapes cannot", str(error)
        )
        return _WATCHING_ADVICE if is_about_shapes and not failure_of(error) else None


def _path(module: Any, name: str) -> str:
    if isinstance(module, _SEQUENCES) and name.isdigit():
        return f"[{name}]"
    if isinstance(module, _MAPPINGS):
        return f"[{name!r}]"
    return f".{name}" if name.isidentifier() else f"._modules[{name!r}]"

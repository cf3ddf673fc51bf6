"""What the engine may ask about MindSpore's objects."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import mindspore
import numpy as np
from mindspore import nn
from mindspore._c_expression import TensorPy
from mindspore.graph import api

from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure
from tensordbg.engine.members import UNKNOWN
from tensordbg.engine.ports import Framework, Model, Preview, Stage
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.mindspore import compile_errors, datasets, nodes, tensors
from tensordbg.runtimes.mindspore.memory import Memory
from tensordbg.runtimes.mindspore.state import state
from tensordbg.tensors.view import TensorView

_TABLES = ("_cells", "_params", "_buffers")


class MindSpore(Framework):
    is_own_operand = True

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def is_tensor_type(self, kind: type) -> bool:
        return TensorPy in kind.__mro__

    def view(self, tensor: Any) -> TensorView:
        return tensors.view_of(tensor)

    def identity(self, tensor: Any) -> Hashable:
        return tensors.identity(tensor)

    def keep(self, tensor: Any) -> Callable[[], object] | None:
        # A parameter shows what it holds now.
        if self._engine.thread.eager is None or tensor.param_info:
            return None
        record = self.record(tensor)
        return lambda: record

    def record(self, tensor: Any) -> object:
        with tensors.unseen():
            return Memory.of(self._engine.thread.eager or self._engine.eager_run()).find("", tensor)

    def member(self, owner: object, name: str) -> object:
        tables = (vars(owner).get(each, {}) for each in _TABLES if isinstance(owner, nn.Cell))
        return next((table[name] for table in tables if name in table), UNKNOWN)

    def is_model_type(self, kind: type) -> bool:
        return issubclass(kind, nn.Cell)

    def model(self, value: Any) -> Model:
        own = {
            name: part
            for each in _TABLES
            for name, part in vars(value).get(each, {}).items()
            if part is not None
        }
        return Model(
            type(value).__name__,
            {f"[{name}]" if name.isdigit() else f".{name}": part for name, part in own.items()},
        )

    def is_dataset_type(self, kind: type) -> bool:
        return datasets.is_dataset_type(kind)

    def stage(self, dataset: Any) -> Stage:
        return datasets.stage_of(dataset)

    def preview(self, dataset: Any, count: int) -> Preview:
        return datasets.preview(dataset, count)

    def is_building(self) -> bool:
        return state.is_in_graph

    def makes_nodes(self, used: object) -> bool:
        module = getattr(used, "__module__", None) if callable(used) and not isinstance(used, type) else None
        is_op = isinstance(module, str) and module.startswith(
            ("mindspore.ops", "mindspore.mint", "mindspore.nn")
        )
        return state.is_in_graph and (is_op or self.is_tensor_type(type(used)))

    def variable(self, value: Any) -> object | None:
        is_parameter = isinstance(value, mindspore.Parameter) and tensors.has_elements(value)
        return nodes.variable_of(value) if is_parameter else None

    @contextlib.contextmanager
    def inspecting(self) -> Iterator[None]:
        with self._engine.looking(), api._no_grad():
            yield

    def overwrite(self, record: Tensor, elements: Any) -> bool:
        live = tensors.live(record.value)
        memory = tensors.elements(live)
        if memory.ctypes.data != live._data_ptr():
            return False
        for each in (memory, tensors.elements(record.value)):
            np.copyto(each, elements, casting="unsafe")
        return True

    def may_share_memory(self, tensor: Any, other: Any) -> bool:
        if not self.is_tensor_type(type(other)):
            return False
        ours, theirs = (tensors.live(each).untyped_storage().data_ptr() for each in (tensor, other))
        return bool(ours == theirs)

    def post_mortem(self, error: BaseException) -> Failure | None:
        with self._engine.looking():
            return compile_errors.post_mortem(error)

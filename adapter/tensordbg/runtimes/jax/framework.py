"""What the engine may ask about JAX's objects."""

import contextlib
import dataclasses
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import core, mesh
from jax._src.lax import lax

from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure
from tensordbg.engine.ports import Framework, Model, Tree
from tensordbg.graph.node import Symbol
from tensordbg.graph.run import NOT_COMPUTED, Tensor
from tensordbg.runtimes.jax import aliases, errors, modules, ops
from tensordbg.tensors.device import Library
from tensordbg.tensors.view import TensorView, mapped_remark, view_of_array, write_through

_OP_MODULES = (
    "jax.numpy",
    "jax.lax",
    "jax.nn",
    "jax._src.numpy",
    "jax._src.lax",
    "jax._src.nn",
    "jax._src.random",
)


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    """Ops compute at once, whatever is being traced, and whatever checks the script has switched on."""
    with core.eval_context(), jax.debug_nans(False), jax.debug_infs(False), jax.transfer_guard("allow"):
        yield


@contextlib.contextmanager
def _unseen_on_any_mesh() -> Iterator[None]:
    with _unseen(), jax.set_mesh(mesh.empty_concrete_mesh):
        yield


def _widen(array: Any, kind: str) -> Any:
    return array if array.dtype.itemsize >= 4 and kind in array.dtype.name else array.astype(f"{kind}32")


LIBRARY = Library(jnp, np.asarray, _widen, unseen=_unseen_on_any_mesh)


class Jax(Framework):
    is_own_operand = True

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def is_tensor_type(self, kind: type) -> bool:
        return issubclass(kind, (jax.Array, core.Tracer, core.Ref)) or _is_variable_type(kind)

    def view(self, tensor: Any) -> TensorView:
        if _is_variable_type(type(tensor)):
            tensor = next(iter(jax.tree.leaves(tensor)), np.empty(0))
        if isinstance(tensor, Tensor):
            return TensorView(tensor.spec, note=tensor.absence)
        value, axes = aliases.unwrap(tensor)
        if isinstance(value, core.Tracer):
            return TensorView(ops.spec_of(tensor.aval), note=NOT_COMPUTED)
        with self._engine.looking(), _unseen_on_any_mesh():
            view = _view_concrete(value._refs._buf if isinstance(value, core.Ref) else value)
        return dataclasses.replace(view, remark=mapped_remark(axes))

    def unwrap(self, tensor: Any) -> object:
        return aliases.unwrap(tensor)[0]

    def identity(self, tensor: Any) -> Hashable:
        return id(self.unwrap(tensor))

    def keep(self, tensor: Any) -> Callable[[], object] | None:
        """A tracer of eager code dies with its function, and its value with the run."""
        value, axes = aliases.unwrap(tensor)
        if value is tensor:
            return None
        spec = ops.spec_of_value(value)
        target = weakref.ref(value) if isinstance(value, jax.Array) else lambda: np.asarray(value)
        return lambda: Tensor("", spec, target(), remark=mapped_remark(axes)) if axes else target()

    def symbol(self, tensor: Any) -> Symbol | None:
        return aliases.symbol_of(tensor)

    def tree(self, value: object) -> Tree | None:
        if not modules.is_pytree_type(type(value)):
            return None
        try:
            leaves, structure = jax.tree.flatten(value)
        except Exception:
            # It is still being constructed.
            return None
        return (
            Tree(leaves, structure.unflatten)
            if any(isinstance(each, core.Tracer) for each in leaves)
            else None
        )

    def is_model_type(self, kind: type) -> bool:
        return modules.is_pytree_type(kind) and not kind.__module__.startswith("jax.")

    def model(self, value: Any) -> Model:
        parts = {path: part for path, part in modules.children(value).items() if not path.startswith("._")}
        return Model(type(value).__name__, {path: part for path, part in parts.items() if part is not None})

    def is_symbolic(self, value: object) -> bool:
        return (
            isinstance(value, core.Tracer) and aliases.is_staging() and aliases.is_staged(self.unwrap(value))
        )

    def is_building(self) -> bool:
        return aliases.is_staging()

    def makes_nodes(self, used: object) -> bool:
        if not aliases.is_staging():
            return False
        module = getattr(used, "__module__", None) if callable(used) and not isinstance(used, type) else None
        return self.is_tensor_type(type(used)) or bool(self.tree(used)) or str(module).startswith(_OP_MODULES)

    def variable(self, value: Any) -> object | None:
        return ops.variable_of(value)

    @contextlib.contextmanager
    def inspecting(self) -> Iterator[None]:
        with self._engine.looking(), _unseen():
            yield

    def like(self, tensor: Any, elements: Any) -> object:
        if not isinstance(tensor, jax.Array):
            return elements
        if tensor.weak_type:
            return lax._convert_element_type(elements, tensor.dtype, weak_type=True)
        return jax.device_put(elements, tensor.sharding if tensor.committed else None)

    def overwrite(self, record: Tensor, elements: Any) -> bool:
        array: Any = record.value
        view = self.view(array)
        is_in_place = (
            not view.device and np.asarray(view.elements).ctypes.data == array.unsafe_buffer_pointer()
        )
        return is_in_place and write_through(view, elements)

    def post_mortem(self, error: BaseException) -> Failure | None:
        return errors.examine(self._engine, error)


def _is_variable_type(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("flax.nnx"), "Variable", ()))


def _view_concrete(array: Any) -> TensorView:
    spec = ops.spec_of_value(array)
    if not isinstance(array, jax.Array):
        return view_of_array(np.asarray(array), spec.dtype)
    if array.is_deleted():
        return TensorView(spec, note="not kept: donated or deleted")
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return dataclasses.replace(_view_concrete(jax.random.key_data(array)), spec=spec)
    devices = array.sharding.device_set
    device = next(iter(devices))
    if len(devices) == 1 and device.platform == "cpu":
        return view_of_array(np.asarray(array), spec.dtype, f"cpu:{device.id}" if device.id else "")
    layout = "replicated on" if array.is_fully_replicated else "sharded over"
    where = f"{layout} {len(devices)} {device.platform} devices" if len(devices) > 1 else str(device)
    if not array.is_fully_addressable:
        return TensorView(spec, note="partly on other hosts", device=where)
    return view_of_array(LIBRARY.elements(_freely_sliced(array), spec.dtype), spec.dtype, where)


def _freely_sliced(array: Any) -> Any:
    """Along an explicit axis of a mesh, JAX refuses a slice whose sharding is not spelled out."""
    sharding = array.sharding
    if not isinstance(sharding, jax.NamedSharding):
        return array
    automatic = jax.sharding.Mesh(sharding.mesh.devices, sharding.mesh.axis_names)
    return jax.device_put(array, jax.NamedSharding(automatic, sharding.spec))

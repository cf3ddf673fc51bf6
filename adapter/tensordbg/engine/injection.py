"""Replacing a node's output for the rest of its run."""

from collections.abc import Iterator

from tensordbg.engine import lineage
from tensordbg.engine.eager import EagerWatch
from tensordbg.engine.stop import Stop
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution, Tensor
from tensordbg.tensors.device import OnDevice
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.view import Spec, view_of_array


class CannotInject(Exception):
    pass


def inject(stop: Stop, target: Tensor, given: object) -> Tensor:
    """Raises `CannotInject`, and then nothing has changed."""
    head, frameworks = stop.head, stop.watch.engine.frameworks
    values = Values(frameworks, None)
    # A name may hold a copy of the record, with a remark of its own.
    tensor = next(
        (t for t in head.outputs if t is target or (t.name, t.producer) == (target.name, target.producer)),
        None,
    )
    if stop.error or stop.order:
        raise CannotInject("This run is over. Stop at the node, with a breakpoint, and inject there.")
    if tensor is None or stop.cursor is not head:
        raise CannotInject(
            f"Only an output of the node that has just run can be replaced, and that is {head.node.name}."
        )
    view = values.view(tensor)
    if view.elements is None or view.parts or view.elements.dtype == object or tensor.is_fixed:
        raise CannotInject(
            f"{tensor.name} is not a dense result that the run will use, so it cannot be replaced."
        )
    elements, framework = _fitted(given, tensor, values), frameworks.of_type(type(tensor.value))
    with frameworks.inspecting():
        if not isinstance(stop.watch, EagerWatch):
            tensor.value = framework.like(tensor.value, elements) if framework else elements
        elif not (framework and _overwrite(head, tensor, elements, values)):
            raise CannotInject(f"{tensor.name} cannot be written to where it is.")
    tensor.is_injected, tensor.remark = (
        True,
        ", ".join(filter(None, [tensor.remark.removesuffix("injected").strip(", "), "injected"])),
    )
    stop.watch.run.injected.append(tensor.name)
    return tensor


def _fitted(given: object, tensor: Tensor, values: Values) -> Array:
    own = values.view(tensor).elements
    assert own is not None
    # NumPy has no bfloat16 of its own, so such a tensor may be shown as float32.
    dtype = np.asarray(own[:0] if isinstance(own, OnDevice) else own).dtype
    is_typed = values.is_tensor_type(type(given)) or isinstance(given, np.generic)
    array = np.asarray(values.array(given))
    is_exact_type = array.dtype == dtype or (
        values.is_tensor_type(type(given)) and values.view(given).spec.dtype == tensor.spec.dtype
    )
    is_right_type = (
        is_exact_type
        if is_typed
        else np.can_cast(array.dtype, dtype, "same_kind")
        or ("float" in tensor.spec.dtype and array.dtype.kind in "bif")
    )
    if array.shape != own.shape or not is_right_type:
        wanted = Spec(tensor.spec.dtype, own.shape)
        raise CannotInject(f"{tensor.name} is {wanted}, and the new value is {view_of_array(array).spec}.")
    return np.array(array, dtype)


def _overwrite(head: Execution, tensor: Tensor, elements: Array, values: Values) -> bool:
    """Eager code may hold the tensor already, so its memory is written."""
    framework = values.frameworks.of_type(type(tensor.value))
    assert framework
    earlier = [] if head.written else list(_sharing(head, tensor, values))
    for each in earlier:
        if not (each.producer and lineage.is_same_call(each.producer, head)):
            raise CannotInject(f"{tensor.name} shares its memory with {each.name}, which would change too.")
    copies = [np.array(values.array(each)) for each in earlier]
    if not framework.overwrite(tensor, elements):
        return False
    for each, copy in zip(earlier, copies, strict=True):
        each.value, each.spilled = None, copy
    return True


def _sharing(execution: Execution, tensor: Tensor, values: Values) -> Iterator[Tensor]:
    """The earlier tensors of which this one is a view."""
    framework = values.frameworks.of_type(type(tensor.value))
    for each in execution.inputs:
        if framework and each.value is not None and framework.may_share_memory(tensor.value, each.value):
            yield each
            yield from _sharing(each.producer, tensor, values) if each.producer else ()

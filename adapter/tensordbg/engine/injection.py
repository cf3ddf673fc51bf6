"""Replacing a node's output for the rest of its run."""

from collections.abc import Iterator

from tensordbg.engine import lineage
from tensordbg.engine.eager import EagerWatch
from tensordbg.engine.stop import Stop
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution, Tensor
from tensordbg.tensors.lazy import Array, np
from tensordbg.tensors.statistics import kind_of
from tensordbg.tensors.view import Spec, view_of_array

# What a plain Python value may be, for each kind of tensor.
_PLAIN_KINDS = {"bool": "b", "integer": "iu", "real": "iuf", "complex": "iufc"}


class CannotInject(Exception):
    pass


def inject(stop: Stop, target: Tensor, given: object) -> Tensor:
    """Raises `CannotInject`, and then nothing has changed."""
    frameworks, tensor = stop.watch.engine.frameworks, _output(stop, target)
    values = Values(frameworks, None)
    own = values.dense(tensor)
    if own is None or tensor.is_fixed or tensor.value is None:
        raise CannotInject(
            f"{tensor.name} is not a dense result that the run goes on with, so it cannot be replaced."
        )
    elements, framework = _fitted(given, tensor, own, values), frameworks.of_type(type(tensor.value))
    with frameworks.inspecting():
        if isinstance(stop.watch, EagerWatch):
            _overwrite(stop.head, tensor, elements, values)
        else:
            tensor.value = framework.like(tensor.value, elements) if framework else elements
    if not tensor.is_injected:
        tensor.is_injected, tensor.remark = True, ", ".join(filter(None, [tensor.remark, "injected"]))
        stop.watch.run.injected.append(tensor.name)
    return tensor


def _output(stop: Stop, target: Tensor) -> Tensor:
    if stop.watch.is_replay:
        raise CannotInject("This run is a recording, in which nothing can be changed.")
    if stop.error or stop.order:
        raise CannotInject("This run is over. Stop at the node, with a breakpoint, and inject there.")
    # A name may hold a copy of the record, with a remark of its own.
    for tensor in stop.head.outputs if stop.cursor is stop.head else ():
        if (tensor.name, tensor.producer) == (target.name, target.producer):
            return tensor
    raise CannotInject(
        f"Only an output of the node that has just run can be replaced, and that is {stop.head.node.name}."
    )


def _fitted(given: object, tensor: Tensor, own: Array, values: Values) -> Array:
    """Of the type of `own`, which for bfloat16 may be float32."""
    array = np.asarray(values.array(given))
    if values.is_tensor_type(type(given)):
        is_right_type = array.dtype == own.dtype and values.view(given).spec.dtype in (
            tensor.spec.dtype,
            own.dtype.name,
        )
    elif isinstance(given, np.generic):
        is_right_type = array.dtype == own.dtype
    else:
        is_right_type = array.dtype.kind in _PLAIN_KINDS.get(kind_of(own), "")
    if array.shape != own.shape or not is_right_type:
        wanted = Spec(tensor.spec.dtype, own.shape)
        raise CannotInject(f"{tensor.name} is {wanted}, and the new value is {view_of_array(array).spec}.")
    with np.errstate(all="ignore"):
        fitted = array.astype(own.dtype, order="C")
    is_lost = fitted != array if kind_of(own) == "integer" else np.isfinite(array) != np.isfinite(fitted)
    if is_lost.any():
        raise CannotInject(f"{array[is_lost].flat[0]} does not fit in {tensor.spec.dtype}.")
    return fitted


def _overwrite(head: Execution, tensor: Tensor, elements: Array, values: Values) -> None:
    """Eager code may hold the tensor already, so its memory is written."""
    framework = values.frameworks.of_type(type(tensor.value))
    assert framework
    earlier = [] if head.written else list(_sharing(head, tensor, values))
    for each in earlier:
        if not (each.producer and lineage.is_same_call(each.producer, head)):
            other = each.name if each.producer else "one of its inputs"
            raise CannotInject(f"{tensor.name} shares its memory with {other}, which would change too.")
    if any(each.producer and framework.is_variables_memory(each.producer) for each in [tensor, *earlier]):
        raise CannotInject(f"{tensor.name} shares its memory with a variable, which would change too.")
    copies = [np.array(values.array(each)) for each in earlier]
    if not framework.overwrite(tensor, elements):
        raise CannotInject(
            f"{tensor.name} cannot be written: it is broadcast, shared with NumPy, or on a device."
        )
    for each, copy in zip(earlier, copies, strict=True):
        each.value, each.spilled = None, copy


def _sharing(execution: Execution, tensor: Tensor, values: Values) -> Iterator[Tensor]:
    """The earlier tensors of which this one is a view."""
    framework = values.frameworks.of_type(type(tensor.value))
    for each in execution.inputs:
        if framework and each.value is not None and framework.may_share_memory(tensor.value, each.value):
            yield each
            yield from _sharing(each.producer, tensor, values) if each.producer else ()

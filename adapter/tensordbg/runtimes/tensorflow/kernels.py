"""Running one node of a function on its own."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensorflow.core.framework import function_pb2
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework import constant_op, tensor_shape, tensor_util
from tensorflow.python.framework import ops as tf_ops

from tensordbg.runtimes.tensorflow import ops

if TYPE_CHECKING:
    from tensordbg.runtimes.tensorflow.bodies import Step

# Taken before `eager` replaces them, so that our own ops are never taken for the script's.
_execute = pywrap_tfe.TFE_Py_Execute
_to_exception = core._status_to_exception
_numbers = itertools.count().__next__
# In the name of every function that we define.
MARK = "_tensordbg"


def execute(
    op: str, inputs: Sequence[Any], outputs: int, attributes: tuple[Any, ...] = (), device: str = ""
) -> list[Any]:
    """Runs an op or a function, unseen by hooks and tapes."""
    ctx = context.context()
    ctx.ensure_initialized()
    try:
        return list(_execute(ctx._handle, device or ctx.device_name, op, list(inputs), attributes, outputs))
    except core._NotOkStatusException as status:
        raise _to_exception(status) from None


def computation(
    op: str, attributes: Any, inputs: Sequence[Any], count: int
) -> Callable[[Sequence[Any]], list[Any]] | None:
    """As `execute`, with arrays for some of the inputs. None for an op that has effects."""
    types = [each.dtype for each in inputs]

    def compute(values: Sequence[Any]) -> list[Any]:
        return execute(op, list(map(_as_tensor, values, types)), count, attributes)

    return None if ops.definition(op).is_stateful else compute


def compute_step(step: "Step", values: Sequence[Any]) -> list[Any]:
    types = [dtype.base_dtype for each in (step, *step.peers) for dtype in _input_types(each)]
    return Kernel(step).run(list(map(_as_tensor, values, types)))


def _input_types(step: "Step") -> list[Any]:
    arguments = ops.definition(step.op).input_arg
    return [dtype for _, _, dtype in ops.argument_types(arguments, step.definition.attr)]


def _as_tensor(value: Any, dtype: Any) -> Any:
    """On any other device, or on none, converting would run a kernel of its own."""
    with context.device("CPU:0"):
        return tf_ops.convert_to_tensor(value, dtype)


def define(definition: Any, owner: object) -> str:
    """Registers a function under a new name, for as long as its owner lives."""
    name: str = f"{definition.signature.name}{MARK}{_numbers()}"
    definition.signature.name = name
    ctx = context.context()
    ctx.add_function_def(definition)
    weakref.finalize(owner, ctx.remove_function, name).atexit = False
    return name


def lone_function(step: "Step") -> Any:
    """The definition of a function that holds only this node, and any peers that it waits for."""
    definition, signature = function_pb2.FunctionDef(), ops.definition(step.op)
    definition.signature.name, definition.signature.is_stateful = (
        step.op,
        step.is_stateful or bool(step.peers),
    )
    node = _add_node(definition, step, "node")
    for number, peer in enumerate(step.peers):
        _add_node(definition, peer, f"peer{number}")
    for number, (name, index, dtype) in enumerate(ops.argument_types(signature.output_arg, node.attr)):
        definition.signature.output_arg.add(name=f"out{number}", type=dtype.as_datatype_enum)
        definition.ret[f"out{number}"] = f"node:{name}:{index}"
    return definition


def _add_node(definition: Any, step: "Step", name: str) -> Any:
    node = definition.node_def.add(name=name, op=step.op, device=step.definition.device)
    for attribute, value in step.definition.attr.items():
        if not attribute.startswith("_"):
            node.attr[attribute].CopyFrom(value)
    arguments = definition.signature.input_arg
    for dtype in _input_types(step):
        node.input.append(arguments.add(name=f"in{len(arguments)}", type=dtype.as_datatype_enum).name)
    definition.signature.control_output.append(name)
    definition.control_ret[name] = name
    return node


class Kernel:
    def __init__(self, step: "Step") -> None:
        self._step = step
        self._constant: Any = None
        self._functions: dict[bool, str] = {}
        self._attributes = _eager_attributes(step)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        step = self._step
        if step.op == "Const" and not ops.is_opaque(step.dtypes[0]):
            if self._constant is None:
                array = tensor_util.MakeNdarray(step.definition.attr["value"].tensor)
                with context.device(step.definition.device or context.context().device_name):
                    self._constant = constant_op.constant(array, step.dtypes[0])
            return [self._constant]
        if step.op == "NoOp":
            return []
        # A variable is known by its handle, so that must stay the same tensor.
        is_moved = step.op == "Identity" and step.definition.device and not ops.is_opaque(step.dtypes[0])
        if step.op in ("Identity", "IdentityN") and not is_moved:
            return list(inputs)
        # Eagerly, it would call Python on this thread, where the function's caller has paused all tapes.
        if self._attributes is None or step.op == "EagerPyFunc" or step.peers:
            return self.run_as_function(inputs, compiled=False)
        return execute(step.op, inputs, len(step.dtypes), self._attributes, step.definition.device)

    def run_as_function(self, inputs: Sequence[Any], compiled: bool) -> list[Any]:
        if compiled not in self._functions:
            definition = lone_function(self._step)
            if compiled:
                definition.attr["_XlaMustCompile"].b = True
            self._functions[compiled] = define(definition, self)
        return execute(self._functions[compiled], inputs, len(self._step.dtypes))


def _eager_attributes(step: "Step") -> tuple[Any, ...] | None:
    """None if the op has an attribute that eager execution cannot take."""
    flat: list[Any] = []
    for declared in ops.definition(step.op).attr:
        value = step.definition.attr[declared.name]
        kind = declared.type.removeprefix("list(").removesuffix(")")
        field = {"string": "s", "int": "i", "float": "f", "bool": "b"}.get(kind, kind)
        is_list = kind != declared.type
        items = list(getattr(value.list, field)) if is_list else [getattr(value, field)]
        if kind in ("tensor", "func") and items:
            return None
        if kind == "shape":
            shapes = map(tensor_shape.TensorShape, items)
            items = [None if shape.rank is None else shape.as_list() for shape in shapes]
        flat += [declared.name, items if is_list else items[0]]
    return tuple(flat)

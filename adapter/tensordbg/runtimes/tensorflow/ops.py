"""Facts about TensorFlow's ops."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tensorflow.python.framework import dtypes, op_def_registry, tensor_shape

from tensordbg.tensors.view import Spec

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IFS = frozenset({"If", "StatelessIf"})
CASES = frozenset({"Case", "StatelessCase"})
WHILES = frozenset({"While", "StatelessWhile"})

# Version 1 control flow, in which a loop is a cycle and an untaken branch carries dead values.
SWITCHES = frozenset({"Switch", "RefSwitch"})
MERGES = frozenset({"Merge", "RefMerge"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
NEXT_ITERATIONS = frozenset({"NextIteration", "RefNextIteration"})
# These only hand their first input on, and are not shown as nodes.
ROUTING = SWITCHES | ENTERS | NEXT_ITERATIONS
IDENTITIES = frozenset({"Identity", "RefIdentity"})

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
_DATA_SOURCES = re.compile(r"Placeholder(V2)?$|IteratorGetNext|QueueDequeue|ReaderRead")
_READS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"}
)
_WRITES = re.compile(r"(Resource)?(Assign|Scatter(?!Nd$)|(Sparse)?Apply|CountUpTo|StridedSliceAssign)")
# XLA has generators of its own, so these give other numbers when it compiles them.
RANDOM = re.compile(r"Random|TruncatedNormal|Multinomial|Shuffle$|^Rng|^Stateful(Uniform|Standard)")
_NODE_TAG = re.compile(r"(?:\{\{function_node ([^}]+)\}\})?\{\{node ([^}]+)\}\}")
# How errors name the body of a loop or a branch that has been inlined.
_INLINED_BODY = re.compile(r"/(body|cond|then|else|branch\d+)/_\d+(?=/)")


def definition(op: str) -> Any:
    """None for the name of a function."""
    return op_def_registry.get(op)


def is_data_source(op: str) -> bool:
    return _DATA_SOURCES.match(op) is not None


def is_collective(op: str) -> bool:
    return op.startswith(("Collective", "Nccl"))


def reads_variable(op: str) -> bool:
    return op in _READS


def writes_variable(op: str) -> bool:
    return _WRITES.match(op) is not None


@functools.cache
def may_write_variables(op: str) -> bool:
    is_known_not_to = reads_variable(op) or op.startswith(("IteratorGetNext", "Random"))
    return bool(definition(op).is_stateful) and not is_known_not_to


@functools.cache
def takes_seed(op: str) -> bool:
    """Such an op's kernel holds a random stream, which no other kernel can continue."""
    found = definition(op)
    return bool(found and found.is_stateful and {"seed", "seed2"} <= {a.name for a in found.attr})


def is_opaque(dtype: Any) -> bool:
    return dtype in (dtypes.resource, dtypes.variant)


def spec_of(tensor: Any) -> Spec:
    shape = tensor._shape_tuple()
    return Spec(tensor.dtype.base_dtype.name, None if shape is None else tuple(shape))


def spec_from(dtype: Any, shape: Any) -> Spec:
    shape = tensor_shape.as_shape(shape)
    return Spec(dtype.base_dtype.name, None if shape.rank is None else tuple(shape.as_list()))


def argument_types(arguments: Sequence[Any], attributes: Mapping[str, Any]) -> Iterator[tuple[str, int, Any]]:
    """Flattens an op's inputs or outputs: each tensor's argument, index in it, and type."""
    for argument in arguments:
        if argument.type_list_attr:
            types = list(attributes[argument.type_list_attr].list.type)
        else:
            count = attributes[argument.number_attr].i if argument.number_attr else 1
            types = [attributes[argument.type_attr].type if argument.type_attr else argument.type] * count
        for index, number in enumerate(types):
            dtype = dtypes.as_dtype(number)
            yield argument.name, index, dtype._as_ref if argument.is_ref else dtype


def failed_node(error: Any) -> tuple[str, str]:
    """The function, if one is given, and the path of calls to the node that an error names."""
    tag = _NODE_TAG.search(error.message)
    return (tag[1] or "", _INLINED_BODY.sub("", tag[2])) if tag else ("", "")


def readable(attribute: Any) -> object:
    """An `AttrValue` as plain data."""
    kind = attribute.WhichOneof("value")
    if kind != "list":
        return _readable(kind, getattr(attribute, kind)) if kind else None
    return [_readable(field.name, item) for field, items in attribute.list.ListFields() for item in items]


def _readable(kind: str, value: Any) -> object:
    match kind:
        case "s":
            return value.decode(errors="backslashreplace")
        case "f":
            return float(f"{value:.7g}")
        case "type":
            return dtypes.as_dtype(value).name
        case "shape":
            return str(tensor_shape.TensorShape(value))
        case "tensor":
            return str(spec_from(dtypes.as_dtype(value.dtype), value.tensor_shape))
        case "func":
            return value.name
    return value


def flat_inputs(op: str, arguments: Iterable[Any]) -> list[Any]:
    """From the first arguments of an op's Python wrapper, some of which are lists of inputs."""
    found: list[Any] = []
    for declared, each in zip(definition(op).input_arg, arguments, strict=False):
        found += each if declared.number_attr or declared.type_list_attr else [each]
    return found

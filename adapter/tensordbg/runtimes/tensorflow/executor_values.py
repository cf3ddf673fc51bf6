"""Which values can be read out of TensorFlow's executor, by a tap or a fetch, and their records."""

from typing import Any

import numpy as np

from tensordbg.graph.run import Tensor
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.bodies import Step, is_handle
from tensordbg.tensors.view import Spec


def show_as_variable(source: Tensor, read: Tensor) -> None:
    """A variable's own tap cannot read it, since it may have no value yet."""
    if source.value is None and source.producer and source.producer.node.op == "VariableV2":
        source.value = read.value


def is_readable(dtype: Any) -> bool:
    return not ops.is_opaque(dtype.base_dtype) and not dtype.is_quantized


def is_read(step: Step, dtype: Any) -> bool:
    """A variable may not have been given a value yet, and reading it then is an error."""
    return is_readable(dtype) and (ops.writes_variable(step.op) or not is_handle(dtype))


def tensor_of(name: str, spec: Spec, value: Any, copy: bool = True) -> Tensor:
    """A tap's array shares its memory with the executor, and a variable's is written in place."""
    if value is None:
        return Tensor(name, spec, absence="opaque")
    array = (np.array if copy else np.asarray)(value, dtype=object if spec.dtype == "string" else None)
    return Tensor(
        name, spec if spec.shape == array.shape else Spec(spec.dtype, array.shape), array, is_fixed=True
    )

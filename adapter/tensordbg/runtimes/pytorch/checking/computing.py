"""An op that can be computed again from other values, and keeps none of the script's tensors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tensordbg.runtimes.pytorch import ops, tensors

_HOLE = object()


class Computation:
    def __init__(self, function: Any, arguments: dict[str, Any]) -> None:
        self._function = function
        self._kinds = [(t.dtype, t.device) for each in arguments.values() for t in ops.tensors_in(each)]
        self._blank = {name: _emptied(each) for name, each in arguments.items()}

    def __call__(self, values: Sequence[Any]) -> list[Any]:
        given = (
            torch.as_tensor(np.array(v) if isinstance(v, np.ndarray) else v).to(device, dtype, copy=True)
            for v, (dtype, device) in zip(values, self._kinds, strict=True)
        )
        with tensors.unseen():
            arguments = {name: _filled(each, given) for name, each in self._blank.items()}
            result = self._function._op(**arguments)
        return list(ops.tensors_in(result))


def _emptied(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_emptied(each) for each in value]
    return _HOLE if isinstance(value, torch.Tensor) else value


def _filled(value: Any, given: Iterator[Any]) -> Any:
    if isinstance(value, list):
        return [_filled(each, given) for each in value]
    return next(given) if value is _HOLE else value

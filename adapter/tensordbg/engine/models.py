"""Modules and pytrees, shown as their layers and parameters."""

import math
from collections.abc import Iterator

from tensordbg.engine import snapshots
from tensordbg.engine.ports import Model
from tensordbg.engine.values import Values
from tensordbg.tensors.text import counted

_LONGEST_TITLE = 100


def model_of(value: object, values: Values) -> Model | None:
    framework = None if values.is_tensor_type(type(value)) else values.frameworks.of_model_type(type(value))
    return framework.model(value) if framework else None


def summary(model: Model, values: Values) -> str:
    """For example `Linear(in_features=4, out_features=8) 2 tensors, 40 elements`."""
    title = " ".join(model.title.split())
    title = title if len(title) <= _LONGEST_TITLE else f"{title[: _LONGEST_TITLE - 1]}…"
    shapes = [values.view(each).spec.shape for each in _tensors(model, values, {})]
    elements = sum(math.prod(size or 0 for size in shape) for shape in shapes if shape is not None)
    return f"{title} {counted(len(shapes), 'tensor')}, {counted(elements, 'element')}" if shapes else title


def _tensors(model: Model, values: Values, seen: dict[int, object]) -> Iterator[object]:
    """Tied weights count once."""
    for leaf in (leaf for part in model.parts.values() for leaf in snapshots.leaves(part)):
        if id(leaf) in seen:
            continue
        seen[id(leaf)] = leaf
        if inner := model_of(leaf, values):
            yield from _tensors(inner, values, seen)
        elif values.is_tensor_type(type(leaf)):
            yield leaf

"""The tensors that an eager run's first call was given, by name."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Mapping, Sequence

from tensordbg.engine.frameworks import Frameworks
from tensordbg.tensors.view import is_array_type


def recorded(
    frameworks: Frameworks,
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> dict[str, object]:
    names = [f"args[{n}]" for n in range(len(args))]
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters.values()
        positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL][: len(args)]
        names[: len(positional)] = positional
    found: dict[str, object] = {}
    for name, value in [*zip(names, args, strict=True), *kwargs.items()]:
        parts = (
            value.items()
            if isinstance(value, dict)
            else enumerate(value)
            if isinstance(value, list | tuple)
            else None
        )
        for path, part in (
            [(name, value)] if parts is None else ((f"{name}[{key!r}]", each) for key, each in parts)
        ):
            if framework := frameworks.of_type(type(part)):
                found[path] = framework.record(part)
            elif is_array_type(type(part)):
                found[path] = copy.copy(part)
    return found

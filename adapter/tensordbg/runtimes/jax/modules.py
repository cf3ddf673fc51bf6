"""Models that are pytrees, as those of Flax's NNX are, and the optimizers of Optax."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from jax._src import tree_util

from tensordbg.engine.origins import running_frames

# How many containers may lie between a module and one that it calls.
_MOST_CONTAINERS = 3
_UPDATES = frozenset({"update_fn", "update", "apply_updates"})


def is_pytree_type(kind: type) -> bool:
    """Other than the containers that Python has."""
    return tree_util.is_tree_node(kind) and not issubclass(kind, dict | list | tuple | type(None))


def children(tree: Any) -> dict[str, Any]:
    """Each by the text that leads to it."""
    keyed, _ = tree_util.default_registry.flatten_one_level_with_keys(tree)
    return {_spelled(key, index): child for index, (key, child) in enumerate(keyed)}


def module_path() -> str:
    """Of the innermost module that is being called. The outermost has no path, and goes by its class."""
    path: list[str] = []
    outer = None
    for module in reversed(list(_called_modules())):
        if outer is not None and module is not outer:
            path += _path_to(module, outer, _MOST_CONTAINERS) or [type(module).__name__]
        outer = module
    return ".".join(path) or ("" if outer is None else type(outer).__name__)


def is_in_optimizer() -> bool:
    return "optax" in sys.modules and any(map(_is_update, running_frames(sys._getframe())))


def _is_update(frame: FrameType) -> bool:
    return frame.f_code.co_name in _UPDATES and frame.f_globals.get("__name__", "").startswith("optax.")


def _called_modules() -> Iterator[Any]:
    for frame in running_frames(sys._getframe()):
        if frame.f_code.co_name == "__call__":
            module = frame.f_locals.get("self")
            if is_pytree_type(type(module)) and not type(module).__module__.startswith("jax."):
                yield module


def _path_to(wanted: Any, tree: Any, depth: int) -> list[str] | None:
    is_container = is_pytree_type(type(tree)) or type(tree) in (dict, list, tuple)
    parts = children(tree) if depth and is_container else {}
    # The nearest first, and without flattening more than is needed.
    for key, child in sorted(parts.items(), key=lambda part: part[1] is not wanted):
        rest = [] if child is wanted else _path_to(wanted, child, depth - 1)
        if rest is not None:
            return [key.strip(".[]'"), *rest]
    return None


def _spelled(key: Any, index: int) -> str:
    text = str(key)
    if isinstance(key, tree_util.FlattenedIndexKey):
        return f"[{index}]"
    return f"[{text[1:]}]" if text[1:].isdigit() else text

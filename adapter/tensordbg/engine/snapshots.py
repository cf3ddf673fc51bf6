"""Keeping what names held while a graph was built, without keeping the script's objects alive."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.ports import Compound, Tree
from tensordbg.graph.node import Symbol
from tensordbg.graph.run import NOT_KEPT

_LONGEST_CONTAINER = 512
DEEPEST_CONTAINER = 12
_MOST_LEAVES = 4096
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice})


@dataclass(frozen=True, slots=True)
class Missing:
    """Stands for a name that has no value to show."""

    why: str = NOT_KEPT


# For a value that is too large to copy, and cannot be referred to weakly.
UNKEPT = Missing()


@dataclass(frozen=True, slots=True)
class _Weak:
    target: "weakref.ref[Any]"
    is_tensor: bool
    # As `Framework.keep` gives it.
    kept: Callable[[], object] | None = None


def is_container(value: object) -> bool:
    kind = type(value)
    plain = kind in (list, tuple, dict) or (issubclass(kind, tuple) and hasattr(kind, "_make"))
    return plain and len(value) <= _LONGEST_CONTAINER  # type: ignore[arg-type]


def map_leaves(value: Any, change: Callable[[Any], object], copy: bool = False) -> Any:
    """Applies `change` inside small lists, tuples and dicts, which it rebuilds only if need be."""

    def visit(value: Any, depth: int) -> Any:
        if depth >= DEEPEST_CONTAINER or not is_container(value):
            return change(value)
        old = list(value.values() if isinstance(value, dict) else value)
        new = [visit(item, depth + 1) for item in old]
        if not copy and all(a is b for a, b in zip(old, new, strict=True)):
            return value
        if isinstance(value, dict):
            return dict(zip(value, new, strict=True))
        return getattr(type(value), "_make", type(value))(new)

    is_small = is_container(value) and sum(1 for _ in leaves(value)) <= _MOST_LEAVES
    return visit(value, 0) if is_small else change(value)


def leaves(value: Any) -> Iterator[object]:
    """Of a large container, only the first."""

    def visit(value: Any, depth: int) -> Iterator[object]:
        if depth >= DEEPEST_CONTAINER or not is_container(value):
            yield value
        else:
            for item in value.values() if isinstance(value, dict) else value:
                yield from visit(item, depth + 1)

    return itertools.islice(visit(value, 0), _MOST_LEAVES + 1)


def freeze(names: Mapping[str, object], frameworks: Frameworks) -> dict[str, object]:
    def freeze_leaf(value: object) -> object:
        kind = type(value)
        if kind in _ATOMS:
            return value
        framework = frameworks.of_type(kind)
        if framework and (symbol := framework.symbol(value)):
            return symbol
        if tree := frameworks.tree(value):
            return Tree(list(map(freeze_leaf, tree.leaves)), tree.rebuild)
        if kind.__weakrefoffset__:
            return _Weak(
                weakref.ref(value), framework is not None, framework.keep(value) if framework else None
            )
        # NumPy's scalars and dtypes are small and never change.
        return value if kind.__module__.startswith("numpy") else UNKEPT

    return {name: map_leaves(value, freeze_leaf, copy=True) for name, value in names.items()}


def thaw(frozen: object, as_it_is_now: bool) -> object:
    def thaw_leaf(value: object) -> object:
        if isinstance(value, Symbol):
            return value if (original := value.original()) is None else original
        if isinstance(value, _Weak):
            target = value.target()
            target = value.kept() if value.kept and (target is None or not as_it_is_now) else target
            return Missing() if target is None else target
        if isinstance(value, Tree):
            return Tree(list(map(thaw_leaf, value.leaves)), value.rebuild)
        return value

    return map_leaves(frozen, thaw_leaf)


def as_it_was(leaf: object, frameworks: Frameworks) -> object:
    """For keeping past the stop: what may have changed since it was frozen is missing."""
    if not isinstance(leaf, _Weak):
        return leaf
    value = leaf.kept() if leaf.kept else leaf.target()
    framework = frameworks.of_type(type(value))
    is_constant = leaf.kept or (framework and framework.variable(value) is None)
    return value if is_constant and value is not None else Missing()


def symbols(frozen: object) -> set[Symbol]:
    found = (each for leaf in leaves(frozen) for each in (leaf.leaves if isinstance(leaf, Tree) else [leaf]))
    return {each for each in found if isinstance(each, Symbol)}


def holds_tensor(frozen: object) -> bool:
    return any(
        isinstance(leaf, Symbol | Compound | Tree) or (isinstance(leaf, _Weak) and leaf.is_tensor)
        for leaf in leaves(frozen)
    )

"""Names for parameters that have none: the expressions by which the script reaches them."""

import ast
import itertools
import re
import types
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tensordbg.engine import models
from tensordbg.engine.sources import source_of
from tensordbg.engine.values import Values

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

# How far to look through containers and plain objects. A model is followed to its end.
_DEEPEST, _MOST_ITEMS = 2, 1000


class ParameterNames:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._values = Values(engine.frameworks, None)
        # By identities, since even a weak reference to a parameter can change what a framework does.
        self._known: dict[tuple[int, ...], list[str]] = {}

    def of(self, parameters: Sequence[object]) -> list[str]:
        key = tuple(map(id, parameters))
        if key not in self._known:
            found = self._search(set(key))
            self._known = dict(list(self._known.items())[-20:])
            self._known[key] = [found.get(each, f"parameter {n}") for n, each in enumerate(key)]
        return self._known[key]

    def _search(self, wanted: set[int]) -> dict[int, str]:
        roots: dict[int, tuple[str, object]] = {}
        for frame in reversed(self._engine.user_frames()):
            loops = (
                each
                for each in source_of(frame.f_code.co_filename).statements()
                if isinstance(each.node, ast.For)
            )
            passing = {name for each in loops for name in each.binds}
            for name, value in (frame.f_globals | dict(frame.f_locals)).items():
                if name not in passing and not name.startswith("_"):
                    roots.setdefault(id(value), (name, value))
        reached = [
            [each for each in self._walk(*root, 0, set()) if each[0] in wanted] for root in roots.values()
        ]
        ranked = sorted(filter(None, reached), key=_rank)
        return {identity: name for found in reversed(ranked) for identity, name, _ in reversed(found)}

    def _walk(
        self, name: str, value: object, depth: int, seen: set[int], in_model: bool = False
    ) -> Iterator[tuple[int, str, bool]]:
        kind = type(value)
        if self._values.is_tensor_type(kind):
            yield id(value), name, in_model
            return
        if id(value) in seen:
            return
        seen.add(id(value))
        if model := models.model_of(value, self._values):
            for path, part in model.parts.items():
                yield from self._walk(name + path, part, depth, seen, True)
        elif depth < _DEEPEST:
            for path, part in itertools.islice(_parts(value), _MOST_ITEMS):
                yield from self._walk(name + path, part, depth + 1, seen, in_model)


def _rank(found: list[tuple[int, str, bool]]) -> tuple[int, int]:
    """A whole model before one of its layers, that before a variable, and that before a list."""
    _, name, in_model = found[0]
    return -len(found) * in_model, len(re.findall(r"[.\[]", name))


def _parts(value: object) -> Iterator[tuple[str, object]]:
    """Without running any of the script's code."""
    kind = type(value)
    if isinstance(value, dict) and kind.__module__ in ("builtins", "collections"):
        return (
            (f"[{key!r}]", each) for key, each in list(value.items())[:_MOST_ITEMS] if type(key) in (str, int)
        )
    if kind in (list, tuple):
        return ((f"[{n}]", each) for n, each in enumerate(value))  # type: ignore[arg-type,var-annotated]
    if issubclass(kind, type | types.ModuleType | types.FunctionType) or not kind.__dictoffset__:
        return iter(())
    return (
        (f".{key}", each)
        for key, each in list(object.__getattribute__(value, "__dict__").items())
        if key[:1] != "_"
    )

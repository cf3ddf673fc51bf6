"""Expressions such as `self.hidden` and `state["h"]`, which the engine treats as names."""

import ast
import contextlib
from collections.abc import Callable, Mapping

UNKNOWN = object()
# Reads an attribute that a framework does not keep in its object's dict.
Member = Callable[[object, str], object]


def path_of(expression: ast.AST) -> str | None:
    """The one spelling of a name, or of constant attributes and items of one. None for anything else."""
    match expression:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name) if path := path_of(owner):
            return f"{path}.{name}"
        case ast.Subscript(owner, ast.Constant(int() | str() as key)) if path := path_of(owner):
            return f"{path}[{key!r}]"
    return None


def stored_value(expression: ast.AST, names: Mapping[str, object], member: Member) -> object:
    """What a path holds, if that can be found without running any of the script's code."""
    match expression:
        case ast.Name(name):
            return names.get(name, UNKNOWN)
        case ast.Attribute(owner, name):
            value = stored_value(owner, names, member)
            if (stored := member(value, name)) is not UNKNOWN:
                return stored
            with contextlib.suppress(AttributeError, TypeError):
                return object.__getattribute__(value, "__dict__").get(name, UNKNOWN)
        case ast.Subscript(owner, ast.Constant(key)):
            value = stored_value(owner, names, member)
            if type(value) is dict:
                return value.get(key, UNKNOWN)
            if type(value) is list and isinstance(key, int) and key < len(value):
                return value[key]
    return UNKNOWN

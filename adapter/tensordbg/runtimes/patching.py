"""Putting a hook in the place of a framework's function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from tensordbg.engine.engine import Engine
from tensordbg.graph.node import Pass

Hook = TypeVar("Hook", bound=Callable[..., Any])


def replaces(owner: object, name: str) -> Callable[[Hook], Hook]:
    """The hook takes on the original's name and module, by which AutoGraph leaves it alone."""

    def install(hook: Hook) -> Hook:
        original = getattr(owner, name)
        if inspect.isfunction(original):
            _check_parameters(hook, original)
            # Keras reads signatures in a way that does not follow `__wrapped__`.
            vars(hook)["__signature__"] = inspect.signature(original)
        setattr(owner, name, functools.update_wrapper(hook, original))
        return hook

    return install


def _check_parameters(hook: Callable[..., Any], original: Callable[..., Any]) -> None:
    """A caller may name any argument but `self`. Better to fail now than in the middle of the script."""
    ours = inspect.getfullargspec(hook)
    theirs = list(inspect.signature(original).parameters)
    is_named_alike = all(b in (a, "self") for a, b in zip(ours.args, theirs, strict=False))
    if not is_named_alike or (len(ours.args) != len(theirs) and not ours.varargs):
        raise TypeError(f"{original.__qualname__} takes {theirs}, and its hook {ours.args}")


def mark_pass(
    engine: Engine, owner: object, name: str, pass_: Pass, after: Callable[[], None] | None = None
) -> None:
    """Nodes made during the function belong to the pass. `after` follows an outermost call."""
    original, thread = getattr(owner, name), engine.thread

    @replaces(owner, name)
    def in_pass(*args: Any, **kwargs: Any) -> Any:
        outer, thread.pass_ = thread.pass_, pass_
        try:
            result = original(*args, **kwargs)
        finally:
            thread.pass_ = outer
        if after and outer != pass_:
            after()
        return result

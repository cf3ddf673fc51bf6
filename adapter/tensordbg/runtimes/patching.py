"""Putting a hook in the place of a framework's function."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tensordbg.engine.engine import Engine
from tensordbg.graph.node import Pass

Hook = TypeVar("Hook", bound=Callable[..., Any])


def replaces(owner: object, name: str) -> Callable[[Hook], Hook]:
    """The hook takes on the original's name and module, by which AutoGraph leaves it alone."""

    def install(hook: Hook) -> Hook:
        setattr(owner, name, functools.update_wrapper(hook, getattr(owner, name)))
        return hook

    return install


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

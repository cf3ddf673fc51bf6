"""A NaN or Inf does harm when its tensor becomes a Python number, an array or text."""

from collections.abc import Callable
from typing import Any

from tensordbg.checks.harm import HOST
from tensordbg.engine.checking.trail import Trail
from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces


def follow(
    engine: Engine, trail: Trail, kind: type, *methods: str, is_unseen: Callable[[], bool] = lambda: False
) -> None:
    checks = engine.checks

    def hook(name: str) -> None:
        convert = getattr(kind, name)

        @replaces(kind, name)
        def check_and_convert(self: Any, *args: Any, **kwargs: Any) -> Any:
            if trail.ledger.entries and checks.is_on and not is_unseen():
                checks.guard.call(trail.reaches, self, HOST)
            return convert(self, *args, **kwargs)

    for name in methods:
        hook(name)

"""Takes the place of tfdbg's session wrapper and hook, so that a script can keep those lines."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from tensorflow.python.training import session_run_hook

from tensordbg.engine.engine import Engine
from tensordbg.engine.orders import Order

_PACKAGE = "tensorflow.python.debug"


def has_inf_or_nan(datum: object, tensor: Any) -> bool:
    return np.issubdtype(tensor.dtype, np.inexact) and not np.isfinite(tensor).all()


def install(engine: Engine) -> None:
    """Call when any of tfdbg's modules has been imported."""

    def add_tensor_filter(filter_name: str, tensor_filter: Callable[..., object]) -> None:
        engine.orders.filters[filter_name] = tensor_filter

    def hold() -> None:
        engine.orders.give(Order(engine.last_run + 1, stops_before=True))

    class LocalCLIDebugWrapperSession:
        def __new__(cls, sess: Any, *args: Any, **kwargs: Any) -> Any:
            sess.add_tensor_filter = add_tensor_filter
            hold()
            return sess

    class LocalCLIDebugHook(session_run_hook.SessionRunHook):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self.add_tensor_filter = add_tensor_filter
            self._has_held = False

        def before_run(self, run_context: Any) -> None:
            if not self._has_held:
                self._has_held = True
                hold()

    homes: dict[str, list[Any]] = {
        "": [LocalCLIDebugWrapperSession, LocalCLIDebugHook, has_inf_or_nan],
        ".wrappers.local_cli_wrapper": [LocalCLIDebugWrapperSession],
        ".wrappers.hooks": [LocalCLIDebugHook],
    }
    for suffix, stand_ins in homes.items():
        for each in stand_ins if _PACKAGE + suffix in sys.modules else ():
            setattr(sys.modules[_PACKAGE + suffix], each.__name__, each)

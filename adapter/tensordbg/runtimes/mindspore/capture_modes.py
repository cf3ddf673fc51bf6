"""`jit`'s capture modes other than "ast" run unwatched, which the user is told."""

from typing import Any

from mindspore.graph import api, jit_trace

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces


def _leave_unwatched(engine: Engine, mode: str) -> None:
    engine.checks.cannot_watch(f'Code under jit(capture_mode="{mode}") has no nodes, and is not checked.')


def install(engine: Engine) -> None:
    capture_bytecode, capture_trace = api.PIJitCaptureContext.__call__, api._jit_trace

    @replaces(api.PIJitCaptureContext, "__call__")
    def say_and_capture(self: Any, fn: Any) -> Any:
        _leave_unwatched(engine, "bytecode")
        return capture_bytecode(self, fn)

    @replaces(api, "_jit_trace")
    def say_and_trace(*args: Any) -> Any:
        _leave_unwatched(engine, "trace")
        return capture_trace(*args)

    @replaces(jit_trace, "_get_caller_lines")
    def get_lines_with_source() -> tuple[list[str], list[int]]:
        """The original fails on a frame that has no source, as those beneath the script have."""
        frames = engine.user_frames()
        return [each.f_code.co_filename for each in frames], [each.f_lineno for each in frames]

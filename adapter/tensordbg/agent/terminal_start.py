"""The main program of the script's process under `tensordbg run`."""

import ast
import os
import sys
import threading
from pathlib import Path

from tensordbg.agent import scripts
from tensordbg.agent.terminal_host import TerminalHost
from tensordbg.engine.engine import Engine
from tensordbg.engine.orders import Order
from tensordbg.engine.recording.choice import Request
from tensordbg.engine.sources import source_of
from tensordbg.store.files import STATE_FOLDER

_WRAPPERS = {"LocalCLIDebugWrapperSession", "LocalCLIDebugHook"}


def start(address: str, is_module: bool, checks: list[list[str]], record: Request | None) -> None:
    launch = scripts.take_launch(is_module)
    host = TerminalHost(address, Path(STATE_FOLDER).absolute(), launch)
    engine = host.engine
    engine.orders.give(Order(1, stops_before=True, is_void=lambda: _awaits_wrapper(engine)))
    threading._register_atexit(_finish, host)  # type: ignore[attr-defined]
    if not scripts.run(engine, launch.script, is_module, checks, record):
        host.has_failed = True
        if engine.thread.stop:
            host.pause()
            engine.thread.stop = None
        sys.exit(1)


def _awaits_wrapper(engine: Engine) -> bool:
    """A script that will wrap its session has often run its initializer before."""
    statements = (
        statement
        for frame in engine.user_frames()
        for statement in source_of(os.path.abspath(frame.f_code.co_filename)).statements()
    )
    callees = (
        part.func for statement in statements for part in statement.parts if isinstance(part, ast.Call)
    )
    return any(getattr(callee, "attr", getattr(callee, "id", "")) in _WRAPPERS for callee in callees)


def _finish(host: TerminalHost) -> None:
    host.engine.finish()
    order = host.engine.orders.pending
    if order and order.filter:
        host.say(f"The script has ended, and no tensor passed {order.filter}.")
    elif not (host.has_paused or host.has_failed):
        why = "made no run" if order else "names a wrapper of tfdbg's, and made no run through it"
        host.say(f"The script {why}, so the prompt did not open.")
    elif order:
        host.say(f"The script has ended after run {host.engine.last_run}.")

"""The main program of the script's process under `tensordbg run`."""

import ast
import os
import runpy
import sys
import threading
from pathlib import Path
from types import TracebackType

from tensordbg.agent.terminal_host import TerminalHost
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import stop_for
from tensordbg.engine.indexing.writer import Launch
from tensordbg.engine.orders import Order
from tensordbg.engine.positions import Owner
from tensordbg.engine.sources import source_of
from tensordbg.runtimes.loader import RuntimeLoader
from tensordbg.store.files import STATE_FOLDER

_WRAPPERS = {"LocalCLIDebugWrapperSession", "LocalCLIDebugHook"}


def start(address: str, is_module: bool) -> None:
    """The script and its arguments are those of the command line."""
    script, *arguments = sys.argv = sys.argv[1:]
    launch = Launch(script if is_module else os.path.abspath(script), arguments)
    host = TerminalHost(address, Path(STATE_FOLDER).absolute(), launch)
    engine = host.engine
    engine.orders.give(Order(1, stops_before=True, is_void=lambda: _awaits_wrapper(engine)))
    RuntimeLoader(engine).start()
    threading._register_atexit(_finish, host)  # type: ignore[attr-defined]
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=engine.switch_off)
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(script)))
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(launch.script, run_name="__main__")
    except Exception as error:
        _show(host, error)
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


def _show(host: TerminalHost, error: Exception) -> None:
    engine = host.engine
    engine.orders.pending = None
    engine.post_mortem_guard.call(stop_for, engine, error, None)
    traceback: TracebackType | None = error.__traceback__
    while traceback and engine.positions.owner(traceback.tb_frame.f_code.co_filename) is Owner.HIDDEN:
        traceback = traceback.tb_next
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    if engine.thread.stop:
        host.pause()
        engine.thread.stop = None


def _finish(host: TerminalHost) -> None:
    host.engine.finish()
    order = host.engine.orders.pending
    if order and order.filter:
        host.say(f"The script has ended, and no tensor passed {order.filter}.")
    elif not host.has_paused:
        why = "made no run" if order else "names a wrapper of tfdbg's, and made no run through it"
        host.say(f"The script {why}, so the prompt did not open.")
    elif order:
        host.say(f"The script has ended after run {host.engine.last_run}.")

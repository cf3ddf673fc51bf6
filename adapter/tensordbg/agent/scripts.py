"""Runs the script as Python itself would, where debugpy is not there to do it."""

import os
import runpy
import sys
from types import TracebackType

from tensordbg.checks.settings import Settings
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import stop_for
from tensordbg.engine.indexing.writer import Launch
from tensordbg.engine.positions import Owner
from tensordbg.engine.recording.choice import Request
from tensordbg.runtimes.loader import RuntimeLoader


def take_launch(is_module: bool) -> Launch:
    """The script and its arguments are those of the command line."""
    script, *arguments = sys.argv = sys.argv[1:]
    return Launch(script if is_module else os.path.abspath(script), arguments)


def run(
    engine: Engine, script: str, is_module: bool, checks: list[list[str]], record: Request | None
) -> bool:
    """False if it has raised an error. If a node did, that is then this thread's stop."""
    engine.checks.script = script
    engine.checks.configure(Settings.choose(*checks))
    if record:
        engine.recorder.start(record)
    RuntimeLoader(engine).start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=engine.switch_off)
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(script)))
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except Exception as error:
        _show(engine, error)
        return False
    return True


def _show(engine: Engine, error: Exception) -> None:
    engine.orders.pending = None
    engine.post_mortem_guard.call(stop_for, engine, error, None, True)
    traceback: TracebackType | None = error.__traceback__
    while traceback and engine.positions.owner(traceback.tb_frame.f_code.co_filename) is Owner.HIDDEN:
        traceback = traceback.tb_next
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)

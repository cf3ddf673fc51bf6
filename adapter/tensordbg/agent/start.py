"""Called once, before the script's first line. Imports neither NumPy nor a framework."""

import contextlib
import os
import sys
import threading
from pathlib import Path

import tensordbg
from tensordbg.agent.host import DebugpyHost
from tensordbg.agent.native_service import NativeService
from tensordbg.agent.panel_service import PanelService
from tensordbg.agent.pydevd_link import Json, Pydevd
from tensordbg.agent.service import Service
from tensordbg.agent.variables import Variables
from tensordbg.engine.indexing.writer import Launch
from tensordbg.engine.recording.choice import Request
from tensordbg.runtimes.loader import RuntimeLoader
from tensordbg.store.files import STATE_FOLDER

# The calls after which values may differ, and those that may take long and can be broken off anywhere.
_CHANGING = frozenset({"command", "set_output", "resume"})
_SLOW = frozenset({"command", "evaluate", "inline_values", "show_tensor", "tensor_view", "graph_view", "pin"})
_started: list[tuple[DebugpyHost, Pydevd]] = []


def start(
    workspace: str | None, command: list[str] | None, record: Request | None, can_invalidate: bool
) -> None:
    """The command is the script and its arguments. With none, nothing goes into the source index."""
    pydevd = Pydevd(os.path.join(os.path.dirname(tensordbg.__file__), ""))
    launch = Launch(command[0], command[1:]) if command else None
    host = DebugpyHost(pydevd, Path(workspace or os.getcwd(), STATE_FOLDER), launch)
    engine, service = host.engine, Service(host, pydevd)
    panels = PanelService(host, pydevd, service)
    services = (panels, NativeService(host, pydevd), service)

    variables = Variables(engine, pydevd)
    host.on_leave.append(variables.deferred.forget)

    def handle(call: Json) -> object:
        name = call.pop("method")
        method = next(getattr(each, name) for each in services if hasattr(each, name))
        if name in _CHANGING or call.get("request", {}).get("context") == "repl":
            variables.deferred.forget()
        task = (
            engine.tasks.running("Working")
            if engine.thread.is_looking and name in _SLOW
            else contextlib.nullcontext()
        )
        with engine.observer.index.answering(), task:
            return method(**call)

    pydevd.serve("tensordbg", handle)
    pydevd.intercept_stops(host.around_python_stop)
    pydevd.mute_skipped_frames(lambda: engine.thread.step is not None)
    pydevd.intercept_breakpoints(host.gate.should_stop)
    pydevd.present_with(variables)
    if can_invalidate:
        pydevd.around_listings(variables.deferred.listing, variables.deferred.forget)
    _started.append((host, pydevd))
    if record:
        engine.recorder.start(record)
    RuntimeLoader(engine).start()
    # Earlier than `atexit`, by which time pydevd has hung up.
    threading._register_atexit(panels.finish)  # type: ignore[attr-defined]
    threading._register_atexit(engine.finish)  # type: ignore[attr-defined]
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=engine.switch_off)
        os.register_at_fork(after_in_child=pydevd.leave_forked_child)


def play(path: str, folder: str) -> None:
    """In place of a script. The folder is where commands write their files."""
    from tensordbg.agent import open_start

    sys.path[:] = filter(None, sys.path)
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, RuntimeLoader)]
    os.chdir(folder)
    [(host, pydevd)] = _started
    open_start.play(host.engine, host.console.session, path, pydevd.is_attached)

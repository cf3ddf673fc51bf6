"""Puts the agent into a process under debugpy. Imports neither NumPy nor a framework."""

import contextlib
import os
import sys
import threading
from pathlib import Path
from typing import Any

import tensordbg
from tensordbg.agent import pydevd_life, pydevd_values, scripts
from tensordbg.agent.attendance import Attendance
from tensordbg.agent.host import DebugpyHost
from tensordbg.agent.member import Member
from tensordbg.agent.native_service import NativeService
from tensordbg.agent.panel_service import PanelService
from tensordbg.agent.pydevd_link import Json, Pydevd
from tensordbg.agent.service import Service
from tensordbg.agent.variables import Variables
from tensordbg.jobs.ticket import Ticket
from tensordbg.runtimes.loader import RuntimeLoader

# The calls after which values may differ, and those that may take long and can be broken off anywhere.
_CHANGING = frozenset({"command", "set_output", "resume"})
_SLOW = frozenset({"command", "evaluate", "inline_values", "show_tensor", "tensor_view", "graph_view", "pin"})
_started: list[tuple[DebugpyHost, Pydevd]] = []


def start(fields: dict[str, Any]) -> None:
    """For the adapter, which calls it before a launched script's first line. No token means no hub."""
    ticket = Ticket(**fields | {"state_folder": os.path.abspath(fields["state_folder"])})
    _install(ticket, Member(ticket) if ticket.token else None, has_editor=True)


def without_editor(ticket: Ticket) -> Attendance:
    """For a process that debugpy has not started."""
    member = Member(ticket)
    pydevd_life.start_tracing()
    attendance = _install(ticket, member, has_editor=False)
    attendance.wait_for_first_editor()
    return attendance


def play(path: str, folder: str) -> None:
    """In place of a script. The folder is where commands write their files."""
    from tensordbg.agent import open_start

    sys.path[:] = filter(None, sys.path)
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, RuntimeLoader)]
    os.chdir(folder)
    [(host, pydevd)] = _started
    open_start.play(host.engine, host.console.session, path, pydevd.editors.wait)


def _install(ticket: Ticket, member: Member | None, has_editor: bool) -> Attendance:
    pydevd = Pydevd(os.path.join(os.path.dirname(tensordbg.__file__), ""), has_editor)
    host = DebugpyHost(pydevd, Path(ticket.state_folder), scripts.launch_of(ticket))
    engine, variables = host.engine, Variables(host.engine, pydevd)
    service = Service(host, pydevd, ticket.checks or [[], [], []])
    panels, native = PanelService(host, pydevd, service), NativeService(host, pydevd)
    host.on_leave.append(variables.deferred.forget)
    pydevd.editors.on_leave += [panels.close_health, native.gdb_has_left]

    def handle(call: Json) -> object:
        name = call.pop("method")
        method = next(getattr(each, name) for each in (panels, native, service) if hasattr(each, name))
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
    pydevd.intercept_stops(host.around_python_stop, lambda: engine.thread.is_looking)
    pydevd.mute_skipped_frames(lambda: engine.thread.step is not None)
    pydevd.intercept_breakpoints(host.gate.should_stop)
    pydevd_values.present_with(variables)
    pydevd_values.around_listings(variables.deferred.listing, variables.deferred.forget)
    _started.append((host, pydevd))
    attendance = Attendance(host, pydevd, ticket, member)
    RuntimeLoader(engine).start()
    # Earlier than `atexit`, by which time pydevd has hung up.
    for last_words in (attendance.say_goodbye, panels.finish, engine.finish):
        threading._register_atexit(last_words)  # type: ignore[attr-defined]
    return attendance

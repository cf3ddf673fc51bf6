"""The first thing that a new process of a job runs. Python itself then runs its script."""

import importlib.util
import os
import signal
import sys
import threading
from dataclasses import replace
from typing import Any

from tensordbg.agent import children
from tensordbg.agent.family import Branch
from tensordbg.jobs.channel import Denied
from tensordbg.jobs.ticket import Ticket


def start(fields: dict[str, Any]) -> None:
    ticket = Ticket(**fields)
    if ticket.name == "rank":
        ticket = ticket.named(children.rank_name(os.environ) or ticket.name)
    if ticket.name and sys.argv[0].endswith(".py"):
        ticket = replace(ticket, command=[os.path.abspath(sys.argv[0]), *sys.argv[1:]])
    try:
        branch = _debugged(ticket) if ticket.debugger else _checked(ticket)
    except (Denied, OSError) as problem:
        print(f"tensordbg: {ticket.name or 'The script'} runs unwatched: {problem}", file=sys.stderr)
        return
    except KeyboardInterrupt:
        # While it waits for an editor. Python would report that it has failed to start.
        os._exit(128 + signal.SIGINT)

    def fail_if_uncaught() -> None:
        if isinstance(error := getattr(sys, "last_value", None), Exception):
            branch.fail(error)

    # The last to be registered is the first to run.
    threading._register_atexit(fail_if_uncaught)  # type: ignore[attr-defined]


def _checked(ticket: Ticket) -> Branch:
    from tensordbg.agent.check_start import CheckHost

    return CheckHost(ticket)


def _debugged(ticket: Ticket) -> Branch:
    _import_debugpy(ticket.debugger)
    from tensordbg.agent import start

    return start.without_editor(ticket)


def _import_debugpy(folder: str) -> None:
    init = os.path.join(folder, "__init__.py")
    spec = importlib.util.spec_from_file_location("debugpy", init, submodule_search_locations=[folder])
    assert spec and spec.loader
    sys.modules["debugpy"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    # It would warn that it cannot stop in the standard library's frozen modules.
    os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")
    importlib.import_module("debugpy.server")

"""The main program of the script's process under `tensordbg run`."""

import ast
import os
import sys
import threading
from pathlib import Path
from typing import Any

from tensordbg.agent import scripts
from tensordbg.agent.family import Family
from tensordbg.agent.member import Member
from tensordbg.agent.terminal_host import TerminalHost
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import stop_for
from tensordbg.engine.orders import Order
from tensordbg.engine.sources import source_of
from tensordbg.jobs.ticket import Ticket
from tensordbg.runtimes.loader import RuntimeLoader

_WRAPPERS = {"LocalCLIDebugWrapperSession", "LocalCLIDebugHook"}


class _Branch:
    """There is one prompt, so children do not join."""

    member: Member | None = None

    def __init__(self, host: TerminalHost) -> None:
        self._host, self.engine = host, host.engine
        self.leave = self.engine.switch_off
        self._has_failed = False

    def join(self, ticket: Ticket) -> None:
        self.leave()

    def pass_over(self, what: str) -> None:
        self.engine.say_once(
            f"The prompt does not reach {what}. For those, use F5, --listen or `tensordbg check`."
        )

    def fail(self, error: BaseException) -> None:
        engine, self._has_failed = self.engine, True
        engine.orders.pending = None
        engine.post_mortem_guard.call(stop_for, engine, error, None, True)
        if engine.thread.stop:
            self._host.pause()
            engine.thread.stop = None

    def finish(self) -> None:
        engine, say = self.engine, self._host.say
        if not self._host.is_in_first_process:
            return
        engine.finish()
        order = engine.orders.pending
        if order and order.filter:
            say(f"The script has ended, and no tensor passed {order.filter}.")
        elif not (self._host.has_paused or self._has_failed):
            why = "made no run" if order else "names a wrapper of tfdbg's, and made no run through it"
            say(f"The script {why}, so the prompt did not open.")
        elif order:
            say(f"The script has ended after run {engine.last_run}.")


def start(address: str, is_module: bool, fields: dict[str, Any]) -> None:
    ticket = Ticket(**fields)
    branch = _Branch(TerminalHost(address, Path(ticket.state_folder), scripts.launch_of(ticket)))
    engine = branch.engine
    engine.orders.give(Order(1, stops_before=True, is_void=lambda: _awaits_wrapper(engine)))
    threading._register_atexit(branch.finish)  # type: ignore[attr-defined]
    Family(branch, None)
    scripts.configure(engine, ticket)
    RuntimeLoader(engine).start()
    if not scripts.run(branch, is_module):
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

"""Hosts the engine in each process under `tensordbg check`, and is the main program of the first."""

import _thread
import atexit
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from tensordbg.agent import outcomes, scripts
from tensordbg.agent.family import Family
from tensordbg.agent.member import Member
from tensordbg.agent.plain_host import PlainHost
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import stop_for
from tensordbg.jobs.ticket import Ticket
from tensordbg.runtimes.loader import RuntimeLoader

# For a script that catches the request to end, or takes long over it.
_SECONDS_TO_END = 20
_SECONDS_FOR_THE_OTHERS = 5


class CheckHost(PlainHost):
    has_stops = False

    def __init__(self, ticket: Ticket) -> None:
        self.member: Member | None = Member(ticket)
        # A recording gets its graphs from those that the index observes.
        self.engine = Engine(
            self, Path(ticket.state_folder), scripts.launch_of(ticket) if ticket.record else None
        )
        self._family = Family(self, ticket)
        self._begin(ticket)
        RuntimeLoader(self.engine).start()
        # After the script's other threads have ended.
        atexit.register(self.finish)

    def join(self, ticket: Ticket) -> None:
        self.member = Member(ticket)
        self.engine.start_anew(ticket.name)
        self._begin(ticket)

    def leave(self) -> None:
        self.engine.switch_off()

    def pause(self) -> None:
        """Ends the script, and lets it close its files."""
        self.finish()
        self.spawn(_exit_later)
        if threading.current_thread() is not threading.main_thread():
            _interrupt()
        raise SystemExit(1)

    def say(self, text: str) -> None:
        print(f"tensordbg: {self._label}{text}", file=sys.__stderr__, flush=True)
        # At once, since a worker is often ended with no chance to finish.
        if self.member and self.engine.checks.blind_spots:
            self.member.send(has_blind_spots=True)

    log = say

    def show_task(self, number: int, title: str | None) -> None:
        if title:
            self.engine.say_once(f"{title}…")

    def pass_over(self, what: str) -> None:
        self.engine.checks.cannot_watch(f"Nothing is checked in {what}.")

    def fail(self, error: BaseException) -> None:
        if self.member and not self._is_ended.is_set():
            self.engine.post_mortem_guard.call(stop_for, self.engine, error, None, True)
            if not self.engine.checks.records:
                self.member.send(has_failed=True)
            self.finish()

    def finish(self) -> None:
        if not (self.member and self._is_finishing.acquire(blocking=False)):
            return
        engine, checks = self.engine, self.engine.checks
        self.member.send(has_framework=any(engine.frameworks), children=self._family.expected)
        if checks.records:
            self.member.send(**outcomes.latest_finding(engine))
        if engine.recorder.is_on:
            engine.close_files()
        if checks.records:
            # Or the other ranks would fail, each with a traceback, for want of this one.
            self._is_ended.wait(_SECONDS_FOR_THE_OTHERS)
        elif not self._is_ended.is_set():
            checks.finish()
        checks.switch_off()

    def _begin(self, ticket: Ticket) -> None:
        member, self._label = self.member, f"{ticket.name}: " * bool(ticket.name)
        self._is_finishing, self._is_ended = threading.Lock(), threading.Event()
        assert member
        self.spawn(lambda: member.listen(self._obey))
        scripts.configure(self.engine, ticket)

    def _obey(self, order: str) -> None:
        """The only order is to end, because some process has a finding."""
        self._is_ended.set()
        if self.member and not self._is_finishing.locked():
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            self.member.send(is_quiet=True)
            self.spawn(_exit_later)
            # A launcher ends by itself, and would interrupt its ranks while they close their files.
            time.sleep(_SECONDS_FOR_THE_OTHERS * bool(self._family.expected))
            if not self._is_finishing.locked():
                _interrupt()


def start(is_module: bool) -> None:
    """The ticket is not on the command line, which other users can read."""
    host = CheckHost(Ticket(**json.loads(os.environ.pop("TENSORDBG_TICKET"))))
    if not scripts.run(host, is_module):
        sys.exit(1)


def _interrupt() -> None:
    if hasattr(signal, "pthread_kill"):
        # Unlike `interrupt_main`, this also ends a wait.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()


def _exit_later() -> None:
    time.sleep(_SECONDS_TO_END)
    os._exit(1)

"""Has the script's children join its job, however they are started, and keeps our hooks out of helpers."""

import functools
import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from multiprocessing import spawn
from multiprocessing.process import BaseProcess
from typing import Any, Protocol

from tensordbg.agent import children
from tensordbg.agent.member import Member
from tensordbg.engine.engine import Engine
from tensordbg.jobs import loading
from tensordbg.jobs.ticket import Ticket
from tensordbg.runtimes.patching import replaces


class Branch(Protocol):
    """What a host does in one process of a job."""

    engine: Engine
    # None where children cannot join.
    member: Member | None

    def join(self, ticket: Ticket) -> None:
        """In a forked child, which carries on with its parent's engine."""

    def leave(self) -> None:
        """In a forked helper."""

    def fail(self, error: BaseException) -> None:
        """It is about to end this process."""

    def finish(self) -> None:
        """At the end of a `multiprocessing.Process`, which may skip `atexit`."""

    def pass_over(self, what: str) -> None:
        """Such processes run without us, which the user may not expect."""


class _Starting(threading.local):
    # While `multiprocessing` or `subprocess` starts a child.
    is_on = False
    ticket: Ticket | None = None


class _Code:
    """Runs where it is unpickled."""

    def __init__(self, code: str) -> None:
        self._code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._code, {})


class Family:
    def __init__(self, branch: Branch, ticket: Ticket | None) -> None:
        self._branch, self._ticket = branch, ticket
        self._guard = branch.engine.guard("following child processes")
        self._starting = _Starting()
        self._rank = loading.rank_in(os.environ)
        # Those that are bound to join.
        self.expected = 0
        self._awaited: list[BaseProcess] = []
        self._guard.call(self._follow_multiprocessing)
        self._guard.call(self._follow_subprocess)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def wait(self) -> None:
        """Python does this at its very end, by when debugpy would have ended the session."""
        for process in set(self._awaited) & set(multiprocessing.active_children()):
            process.join()

    def _follow_multiprocessing(self) -> None:
        start, prepare, bootstrap = BaseProcess.start, spawn.get_preparation_data, BaseProcess._bootstrap  # type: ignore[attr-defined]
        starting = self._starting

        @replaces(BaseProcess, "start")
        def start_in_job(process: BaseProcess, /) -> None:
            if not multiprocessing.parent_process():
                # `multiprocessing` noted this when we imported it, which may be before there was a script.
                sys.modules["__mp_main__"] = sys.modules["__main__"]
            starting.is_on, starting.ticket = True, self._guard.call(self._ticket_for_process, process)
            try:
                start(process)
            finally:
                starting.is_on, starting.ticket = False, None
            if self._branch.member:
                self._branch.member.send(pid=process.pid)

        @replaces(spawn, "get_preparation_data")
        def prepare_to_join(name: str) -> dict[str, Any]:
            return prepare(name) | ({"tensordbg": _Code(starting.ticket.code)} if starting.ticket else {})

        @replaces(BaseProcess, "_bootstrap")
        def run_and_finish(process: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._guard.broken:
                return bootstrap(process, *args, **kwargs)
            if children.is_spawned_rank(process):
                process._args = (self._failing(process._args[0]), *process._args[1:])
            else:
                process.run = self._failing(process.run)
            try:
                return bootstrap(process, *args, **kwargs)
            finally:
                self._branch.finish()

    def _failing(self, work: Callable[..., object]) -> Callable[..., object]:
        """`multiprocessing` would catch the error before any debugger saw it."""

        @functools.wraps(work)
        def work_or_fail(*args: Any) -> object:
            try:
                return work(*args)
            except Exception as error:
                self._guard.call(self._branch.fail, error)
                raise

        return work_or_fail

    def _ticket_for_process(self, process: BaseProcess) -> Ticket | None:
        ticket, name, is_pools = self._ticket, children.name_of(process), children.is_pools(process)
        wanted = ticket.children if ticket else "none"
        if self._branch.engine.thread.is_looking:
            return None
        if ticket and name and wanted != "none":
            self._expect()
            self._awaited = [*filter(multiprocessing.active_children().__contains__, self._awaited)]
            self._awaited += [process] * (not process.daemon)
            return ticket.named(name)
        if ticket and (wanted == "all" or (is_pools and wanted == "pools too")):
            self._branch.engine.has_children = True
            return replace(ticket, name=process.name, record=None)
        if name or is_pools:
            self._branch.pass_over("child processes" if name else "the workers of a pool")
        return None

    def _follow_subprocess(self) -> None:
        execute = subprocess.Popen._execute_child  # type: ignore[attr-defined]

        @replaces(subprocess.Popen, "_execute_child")
        def execute_in_job(popen: Any, /, *given: Any) -> None:
            command, *options, environment = given[:7]
            ours = self._guard.call(self._environment_for, children.words_of(command), environment)
            outer, self._starting.is_on = self._starting.is_on, True
            try:
                execute(popen, command, *options, ours or environment, *given[7:])
            finally:
                self._starting.is_on = outer

    def _environment_for(self, words: list[str], given: Any) -> dict[str, str] | None:
        environment = {
            os.fsdecode(k): os.fsdecode(v) for k, v in (os.environ if given is None else given).items()
        }
        ticket, rank, script = self._ticket, loading.rank_in(environment), children.users_script(words)
        has_new_rank = any(rank) and rank != self._rank
        is_rank = has_new_rank and rank != loading.rank_in(os.environ)
        is_launcher = children.is_launcher(words) and not (is_rank or script)
        is_wanted = ticket and ticket.children == "all" and children.is_python(words)
        if self._branch.engine.thread.is_looking or not (is_rank or script or is_launcher or is_wanted):
            return None
        if not ticket or ticket.children == "none":
            self._branch.pass_over("child processes")
            return None
        if is_rank or script:
            self._expect()
        self._branch.engine.has_children = True
        # The ranks of a launcher name themselves.
        name = "" if has_new_rank or is_launcher else os.path.basename(script or words[0])
        code = (ticket.named(name) if name else replace(ticket, name="rank")).code
        return loading.environment_to_run(code, environment, is_chosen=not is_launcher)

    def _expect(self) -> None:
        self.expected += 1
        self._branch.engine.has_children = True

    def _after_fork(self) -> None:
        branch, ticket, starting = self._branch, self._starting.ticket, self._starting
        if branch.member:
            branch.member.leave_to_parent()
        is_bare = not (starting.is_on or branch.engine.thread.is_looking or self._guard.broken)
        if is_bare and self._ticket and self._ticket.children == "all":
            ticket = self._ticket.named(f"fork {os.getpid()}")
        self.expected, self._awaited, starting.is_on, starting.ticket = 0, [], False, None
        self._ticket = ticket
        if not (ticket and self._guard.call(lambda: branch.join(ticket) or True)):  # type: ignore[func-returns-value]
            self._guard.broken, branch.member = True, None
            branch.leave()

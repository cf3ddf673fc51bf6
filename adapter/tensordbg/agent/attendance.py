"""One debugged process of a job: when it waits for an editor, and what it does while it has none."""

import contextlib
import sys
import time

from tensordbg.agent import outcomes, pydevd_life, scripts
from tensordbg.agent.family import Family
from tensordbg.agent.host import DebugpyHost
from tensordbg.agent.member import Member
from tensordbg.agent.pydevd_link import Pydevd
from tensordbg.engine.failures import stop_for
from tensordbg.jobs.channel import Denied
from tensordbg.jobs.ticket import Ticket

# For an editor that has been told of a child, and has not attached to it.
_SECONDS_FOR_A_CHILD = 120


class Attendance:
    def __init__(self, host: DebugpyHost, pydevd: Pydevd, ticket: Ticket, member: Member | None) -> None:
        self._host, self._pydevd, self._editors = host, pydevd, pydevd.editors
        self.engine, self.ticket, self.member = host.engine, ticket, member
        self.family = Family(self, ticket if member else None)
        self._said: set[str] = set()
        host.has_editor = self._has_editor
        self._editors.on_leave.append(self.engine.guard("detaching").wrap(self._run_on))
        self._begin()

    def wait_for_first_editor(self) -> None:
        member, deadline = self.member, time.monotonic() + _SECONDS_FOR_A_CHILD
        assert member
        if self.ticket.name:
            self._editors.wait(lambda: member.is_awaited and time.monotonic() < deadline)
        elif not self.ticket.waits_at_findings:
            self._editors.wait(lambda: True)

    def join(self, ticket: Ticket) -> None:
        self._editors.leave_to_parent()
        self.ticket, self.member = ticket, Member(ticket)
        self._editors.start_anew()
        self.engine.start_anew(ticket.name)
        for listener in self._editors.on_leave:
            listener()
        self._begin()
        self.wait_for_first_editor()

    def leave(self) -> None:
        self.engine.switch_off()
        self._pydevd.leave_forked_child()

    def fail(self, error: BaseException) -> None:
        if not self._editors.wait():
            self.engine.post_mortem_guard.call(stop_for, self.engine, error, None, True)
            self._has_editor()
            self.engine.thread.stop = None
        self._pydevd.stop_at_uncaught(error)

    def finish(self) -> None:
        """`start.py` has seen to that."""

    def say_goodbye(self) -> None:
        """Children outlive a script that has ended well, and no other."""
        if self.member and not hasattr(sys, "last_value"):
            self.member.send(has_ended_well=True)
            self.family.wait()

    def pass_over(self, what: str) -> None:
        if self.member and self.ticket.children == "default" and what not in self._said:
            self._said.add(what)
            text = f'tensordbg: There is no debugging in {what}, unless you launch with "subProcess": true.\n'
            self._pydevd.send_event("output", {"category": "console", "output": text})

    def _begin(self) -> None:
        if member := self.member:
            pydevd_life.spawn(lambda: member.listen(self._obey))
        scripts.configure(self.engine, self.ticket)

    def _obey(self, order: str) -> None:
        member = self.member
        assert member
        if order == "go on":
            member.is_awaited = False
        else:
            with contextlib.suppress(Denied, OSError):
                connection = member.open_line()
                pydevd_life.spawn(lambda: self._editors.serve(connection))

    def _has_editor(self) -> bool:
        """Asked at each stop. With none, a finding goes to the terminal, and may wait for one."""
        stop, waits = self.engine.thread.stop, self.ticket.waits_at_findings
        if self._editors.wait():
            return True
        if not (self.member and stop and (stop.finding or stop.error) and self.engine.checks.records):
            return False
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        self.member.send(**outcomes.latest_finding(self.engine))
        self.engine.observer.flush()
        return self._editors.wait(lambda: waits)

    def _run_on(self) -> None:
        """Takes back all that the editor asked for."""
        self.engine.disarm()
        self.engine.checks.configure(scripts.unattended_checks(self.ticket))

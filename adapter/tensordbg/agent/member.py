"""This process's connection to its job's hub."""

import contextlib
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable

from tensordbg.jobs import channel
from tensordbg.jobs.ticket import Ticket


class Member:
    def __init__(self, ticket: Ticket) -> None:
        """Raises `Denied` or OSError."""
        self._ticket = ticket
        self._channel, answer = channel.call(
            ticket.hub,
            ticket.token,
            role="process",
            name=ticket.name,
            pid=os.getpid(),
            machine=channel.machine(),
        )
        self._number = answer["number"]
        # An editor has been told of this process.
        self.is_awaited: bool = answer["is_awaited"]
        self.send = self._channel.send

    def listen(self, obey: Callable[[str], None]) -> None:
        """Call on a thread of its own. When the hub ends, so does this process."""
        # Unless it is the script that has closed our socket.
        with contextlib.suppress(OSError):
            while message := self._channel.receive():
                obey(message["order"])
            _end()

    def open_line(self) -> socket.socket:
        return channel.call(self._ticket.hub, self._ticket.token, role="line", number=self._number)[0].socket

    def leave_to_parent(self) -> None:
        """In a forked child, whose copy would hide the parent's end from the hub."""
        self._channel.socket.close()


def _end() -> None:
    for child in multiprocessing.active_children():
        child.kill()
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)

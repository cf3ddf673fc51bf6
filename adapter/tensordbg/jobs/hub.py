"""Where a job's processes and its editors meet. Each connection has a thread of its own.

A process keeps a connection open for its life, and ends itself when that breaks. For an editor it opens a
second one, which the hub joins to the editor's.
"""

import contextlib
import queue
import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tensordbg.jobs import channel as channels
from tensordbg.jobs.channel import SECONDS_TO_LOG_IN, Address, Channel, Message

LOOPBACK = "127.0.0.1"
# Beyond these, the caller that has gone longest without a token is turned away.
MOST_STRANGERS = 256
_SECONDS_TO_LEAVE = 3
_CHUNK = 1 << 16


@dataclass(eq=False)
class Process:
    # The first is 0.
    number: int
    name: str
    channel: Channel
    has_editor: bool = False
    lines: queue.SimpleQueue[Channel] = field(default_factory=queue.SimpleQueue)


class Hub:
    def __init__(
        self, address: Address = (LOOPBACK, 0), hear: Callable[[Process, Message], None] = lambda *_: None
    ) -> None:
        """Raises OSError. `hear` gets what the processes say."""
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._listener = socket.create_server(address, family=family, backlog=MOST_STRANGERS)
        self._hear = hear
        self._changed = threading.Condition()
        self._strangers: deque[Channel] = deque()
        self._watchers: list[Channel] = []
        self._processes: dict[int, Process] = {}
        # Of psutil, which does not take a new process for an old one with the same id.
        self._family: list[Any] = []
        self.joined = 0
        self.token = secrets.token_hex(32)
        host, port = self._listener.getsockname()[:2]
        self.address: Address = ({"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port)
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def processes(self) -> list[Process]:
        return list(self._processes.values())

    def wait_for_the_rest(self, seconds: float | None) -> None:
        """Call when the first process has ended. Its last words may still be on their way."""
        with self._changed:
            self._changed.wait_for(lambda: 0 not in self._processes, _SECONDS_TO_LEAVE)
            self._changed.wait_for(lambda: self._processes.keys() <= {0}, seconds)

    def close(self) -> None:
        """Ends whatever is left of the job."""
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        left = [each for each in self._family if each.is_running()]
        if left:
            import psutil

            for each in list(left):
                with contextlib.suppress(psutil.Error):
                    left += each.children(recursive=True)
            for each in left:
                with contextlib.suppress(psutil.Error):
                    each.kill()

    def _accept(self) -> None:
        while self._listener.fileno() >= 0:
            with contextlib.suppress(OSError):
                channel = Channel(self._listener.accept()[0])
                with self._changed:
                    self._strangers.append(channel)
                    if len(self._strangers) > MOST_STRANGERS:
                        self._strangers.popleft().hang_up()
                threading.Thread(target=self._serve, args=[channel], daemon=True).start()

    def _serve(self, channel: Channel) -> None:
        request: Message = {}
        with contextlib.suppress(OSError):
            request = channels.admit(channel, self.token) or {}
        with self._changed, contextlib.suppress(ValueError):
            self._strangers.remove(channel)
        match request:
            case {"role": "line", "number": number} if number in self._processes:
                channel.send(problem="")
                return self._processes[number].lines.put(channel)
            case {"role": "process"}:
                self._serve_process(channel, request)
            case {"role": "editor", "number": number}:
                self._serve_editor(channel, number)
            case {"role": "watcher"}:
                self._serve_watcher(channel)
        return channel.socket.close()

    def _serve_process(self, channel: Channel, request: Message) -> None:
        is_here = request["machine"] == channels.machine()
        with self._changed:
            process = Process(self.joined, request["name"], channel)
            self._processes[process.number], self.joined = process, self.joined + 1
            channel.send(number=process.number, is_awaited=bool(self._watchers))
            for watcher in self._watchers:
                self._introduce(process, watcher)
            self._changed.notify_all()
        message: Message | None = {"pid": request["pid"]}
        while message is not None:
            if "pid" not in message:
                self._hear(process, message)
            elif is_here:
                self._adopt(message["pid"])
            message = channel.receive()
        with self._changed:
            del self._processes[process.number]
            self._changed.notify_all()
        self._hear(process, {"has_left": True})

    def _adopt(self, pid: int) -> None:
        import psutil

        with self._changed, contextlib.suppress(psutil.Error):
            self._family = [*(each for each in self._family if each.is_running()), psutil.Process(pid)]

    def _serve_watcher(self, channel: Channel) -> None:
        """It is told of each child, which waits until the watcher attaches to it, releases it or leaves."""
        with self._changed:
            channel.send(problem="")
            self._watchers.append(channel)
            for process in self._processes.values():
                self._introduce(process, channel)
        while message := channel.receive():
            if released := self._processes.get(message["release"]):
                released.channel.send(order="go on")
        with self._changed:
            self._watchers.remove(channel)
        for process in self.processes:
            process.channel.send(order="go on")

    def _introduce(self, process: Process, watcher: Channel) -> None:
        if process.name and not process.has_editor:
            older = sum(0 < number < process.number for number in self._processes)
            watcher.send(number=process.number, name=process.name, older=older)

    def _serve_editor(self, channel: Channel, number: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.joined, SECONDS_TO_LOG_IN)
            if (process := self._processes.get(number)) is None:
                return channel.send(problem="That process is not running.")
            # Restart attaches again while the last editor is still leaving.
            if not self._changed.wait_for(lambda: not process.has_editor, _SECONDS_TO_LEAVE):
                return channel.send(
                    problem="An editor is attached already. If it has gone, close its tunnel."
                )
            process.has_editor = True
        try:
            process.channel.send(order="open a line")
            line = process.lines.get(timeout=SECONDS_TO_LOG_IN)
            channel.send(problem="")
            with line.socket:
                (back := threading.Thread(target=_pass_on, args=[line, channel], daemon=True)).start()
                _pass_on(channel, line)
                back.join()
        except queue.Empty:
            channel.send(problem="The process does not answer.")
        finally:
            with self._changed:
                process.has_editor = False
                self._changed.notify_all()
        return None


def _pass_on(source: Channel, target: Channel) -> None:
    with contextlib.suppress(OSError):
        while chunk := source.socket.recv(_CHUNK):
            target.socket.sendall(chunk)
    target.hang_up()

"""Lines of JSON on a socket, whose two ends have proved to each other that they know the job's token.

The token itself is never sent, so whoever takes over a port learns nothing from those who call.
"""

import contextlib
import hmac
import json
import os
import secrets
import socket
import threading
import time
from typing import Any

import tensordbg

Message = dict[str, Any]
Address = tuple[str, int]

GREETING = b'{"tensordbg"'
SECONDS_TO_LOG_IN = 10
_LONGEST_LOGIN, _LONGEST_MESSAGE = 1 << 12, 16 << 20


class Denied(Exception):
    """The message is for the user."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._sending = threading.Lock()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def send(self, **message: object) -> None:
        """If the other end has gone, `receive` says so."""
        with self._sending, contextlib.suppress(OSError):
            self.socket.sendall(f"{json.dumps(message)}\n".encode())

    def receive(self, deadline: float | None = None) -> Message | None:
        """None once the other end has gone. It reads no further than the line, since DAP may follow."""
        line, most = b"", _LONGEST_LOGIN if deadline else _LONGEST_MESSAGE
        with contextlib.suppress(ConnectionError, TimeoutError, ValueError, RecursionError):
            while len(line) < most:
                self.socket.settimeout(deadline and max(deadline - time.monotonic(), 1e-3))
                if not (waiting := self.socket.recv(most, socket.MSG_PEEK)):
                    break
                line += self.socket.recv(waiting.find(b"\n") + 1 or len(waiting))
                if line.endswith(b"\n"):
                    self.socket.settimeout(None)
                    return message if isinstance(message := json.loads(line), dict) else None
        return None

    def hang_up(self) -> None:
        """Unlike closing it, this wakes a thread that reads it."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


def call(address: Address, token: str, **request: object) -> tuple[Channel, Message]:
    """Returns the hub's answer too. Raises `Denied` or OSError."""
    channel = Channel(socket.create_connection(address, SECONDS_TO_LOG_IN))
    deadline, ours = time.monotonic() + 2 * SECONDS_TO_LOG_IN, secrets.token_hex(16)
    try:
        greeting = channel.receive(deadline) or {}
        if "tensordbg" not in greeting:
            raise Denied("What listens there is not `tensordbg run --listen`, or it has ended.")
        channel.send(nonce=ours, proof=_proof(token, "caller", greeting.get("nonce"), ours), request=request)
        answer = channel.receive(deadline) or {}
        if not _is_proof(answer.get("proof"), token, "hub", greeting.get("nonce"), ours):
            raise Denied("The token is wrong. Each `tensordbg run --listen` writes a new one.")
        if greeting["tensordbg"] != tensordbg.__version__:
            raise Denied(
                f"The job runs tensordbg {greeting['tensordbg']}, and this is {tensordbg.__version__}."
            )
        answer = channel.receive(deadline) or {"problem": "The job has ended."}
        if answer.get("problem"):
            raise Denied(answer["problem"])
    except BaseException:
        channel.socket.close()
        raise
    return channel, answer


def admit(channel: Channel, token: str) -> Message | None:
    """The caller's request, if it has the token. The hub's next message is its answer."""
    channel.send(tensordbg=tensordbg.__version__, nonce=(ours := secrets.token_hex(16)))
    login = channel.receive(time.monotonic() + SECONDS_TO_LOG_IN) or {}
    if not _is_proof(login.get("proof"), token, "caller", ours, login.get("nonce")):
        return None
    channel.send(proof=_proof(token, "hub", ours, login["nonce"]))
    return dict(login["request"])


def machine() -> str:
    """Equal for processes to which a process id means the same."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return boot.read() + os.readlink("/proc/self/ns/pid")
    return socket.gethostname()


def _proof(token: str, *parts: object) -> str:
    return hmac.new(ascii(token).encode(), ascii(parts).encode(), "sha256").hexdigest()


def _is_proof(given: object, token: str, *parts: object) -> bool:
    return hmac.compare_digest(ascii(given), ascii(_proof(token, *parts)))

"""One end of a DAP connection: the editor, or debugpy."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable
from typing import IO

from tensordbg.dap.wire import Json, Malformed, read_messages, write_message


class Refusal(Exception):
    """A request has failed. The message is for the user."""

    def __init__(self, message: str, body: Json | None = None) -> None:
        super().__init__(message)
        self.body = body


class Peer:
    def __init__(self, name: str, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._name = name
        self._reader = reader
        self._writer = writer
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self.closed = asyncio.Event()
        # Applied to each message that is sent.
        self.translate: Callable[[Json], Json] = lambda message: message

    def listen(self, receive: Callable[[Json | Malformed], None]) -> None:
        """Requests and events go to `receive`, on the event loop."""
        loop = asyncio.get_running_loop()

        def dispatch(message: Json | Malformed) -> None:
            if isinstance(message, Malformed) or message["type"] != "response":
                # One turn later, like the task that a response wakes, so that the two stay in order.
                loop.call_soon(receive, message)
            elif (future := self._waiting.pop(message["request_seq"], None)) and not future.done():
                future.set_result(message)

        def read() -> None:
            with contextlib.suppress(RuntimeError):
                with contextlib.suppress(OSError):
                    for message in read_messages(self._reader):
                        loop.call_soon_threadsafe(dispatch, message)
                loop.call_soon_threadsafe(self._close)

        threading.Thread(target=read, daemon=True).start()

    async def request(self, command: str, arguments: Json | None = None) -> Json:
        """The body of the response."""
        response: Json = {"message": f"{self._name} has exited."}
        if not self.closed.is_set():
            future = asyncio.get_running_loop().create_future()
            self._waiting[
                self._send({"type": "request", "command": command, "arguments": arguments or {}})
            ] = future
            response = await future or response
        if not response.get("success"):
            raise Refusal(response.get("message") or f"{command} failed.", response.get("body"))
        return response.get("body") or {}

    def respond(self, request: Json, outcome: Json | Refusal) -> None:
        response = {"type": "response", "request_seq": request["seq"], "command": request["command"]}
        if isinstance(outcome, Refusal):
            self._send(response | {"success": False, "message": str(outcome), "body": outcome.body or {}})
        else:
            self._send(response | {"success": True, "body": outcome})

    def event(self, event: str, body: Json | None = None) -> None:
        self._send({"type": "event", "event": event, "body": body or {}})

    def _send(self, message: Json) -> int:
        number = next(self._numbers)
        # The reader notices that the other end has gone.
        with contextlib.suppress(OSError, ValueError):
            write_message(self._writer, {"seq": number, **self.translate(message)})
        return number

    def _close(self) -> None:
        self.closed.set()
        for future in self._waiting.values():
            if not future.done():
                future.set_result({})

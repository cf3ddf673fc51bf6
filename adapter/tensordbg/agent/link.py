"""Messages between the terminal and the script's process."""

import json
from multiprocessing.connection import Connection
from typing import Any

Message = dict[str, Any]


def send(connection: "Connection[Any, Any]", **message: object) -> None:
    connection.send_bytes(json.dumps(message).encode())


def receive(connection: "Connection[Any, Any]") -> Message:
    """Raises EOFError or OSError once the other end has gone."""
    message: Message = json.loads(connection.recv_bytes())
    return message

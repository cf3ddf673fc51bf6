"""DAP's framing."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

Json = dict[str, Any]

LARGEST_MESSAGE = 256 << 20
_LONGEST_HEADER = 1 << 16
_LENGTH = re.compile(rb"Content-Length: *(\d+)\s*$", re.IGNORECASE)
_FIELDS: dict[object, dict[str, type]] = {
    "request": {"seq": int, "command": str},
    "response": {"request_seq": int, "success": bool},
    "event": {"event": str},
}


@dataclass(frozen=True, slots=True)
class Malformed:
    why: str


def read_messages(stream: IO[bytes]) -> Iterator[Json | Malformed]:
    """Until the stream ends. After bad input, it picks up again at the next `Content-Length`."""
    length = None
    while line := stream.readline(_LONGEST_HEADER):
        if found := _LENGTH.search(line):
            length = int(found[1][:20])
        elif line.strip():
            continue
        elif length is None:
            yield Malformed("its header has no Content-Length")
        else:
            is_allowed = length <= LARGEST_MESSAGE
            yield _parse(stream.read(length)) if is_allowed else Malformed("it is larger than 256 MiB")
            length = None


def write_message(stream: IO[bytes], message: Json) -> None:
    body = json.dumps(message).encode()
    stream.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    stream.flush()


def _parse(body: bytes) -> Json | Malformed:
    try:
        message = json.loads(body)
    except (ValueError, RecursionError) as error:
        return Malformed(f"it is not JSON ({error})")
    kind = message.get("type") if isinstance(message, dict) else None
    if not isinstance(kind, str) or kind not in _FIELDS:
        return Malformed('it is not an object whose "type" is request, response or event')
    for name, expected in _FIELDS[kind].items():
        if not isinstance(message.get(name), expected):
            return Malformed(f'its "{name}" is missing or is not of type {expected.__name__}')
    return message  # type: ignore[no-any-return]

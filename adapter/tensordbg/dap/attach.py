"""Attaching: to a process of a job through its hub, or to a script that has called `debugpy.listen`."""

import asyncio
import contextlib
import socket
from pathlib import Path

from tensordbg.dap import children, launch
from tensordbg.dap.paths import Paths
from tensordbg.dap.peer import Peer, Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json
from tensordbg.jobs import attach_files, channel
from tensordbg.jobs.channel import Address, Denied
from tensordbg.jobs.hub import LOOPBACK
from tensordbg.store.files import STATE_FOLDER

# debugpy is to see the script's own paths, and never the token.
_OUR_KEYS = ("token", "pathMappings", "clientOS", "host", "port")
_SECONDS_FOR_A_GREETING = 2


async def attach(session: Session, arguments: Json) -> Json:
    launch.check_keys(session, arguments)
    address, session.paths = _address(arguments), Paths.of(arguments.get("pathMappings"))
    # Beside a job that is on this machine, launch.json need not hold the secret.
    token = arguments.get("token") or attach_files.token_for(
        Path(arguments.get("workspaceFolder") or "", STATE_FOLDER), address[1]
    )
    session.launch, session.is_attached = arguments, True
    try:
        if "token" in arguments or await asyncio.to_thread(_is_hub, session, address):
            await _call_hub(session, address, token, arguments.get("process") or 0)
    except (Denied, OSError) as problem:
        reason = (
            problem
            if isinstance(problem, Denied)
            else f"{problem.strerror or problem}. Is the script listening?"
        )
        raise Refusal(f"Cannot attach to {address[0]}, port {address[1]}. {reason}") from None
    assert session.connection
    session.use(Peer("The script", session.connection.makefile("rb"), session.connection.makefile("wb")))
    try:
        await asyncio.wait_for(
            session.debugpy.request("initialize", session.client), channel.SECONDS_TO_LOG_IN
        )
    except (TimeoutError, Refusal):
        raise Refusal(f"No debugger answers at {address[0]}, port {address[1]}.") from None
    session.editor.event("capabilities", {"capabilities": {"supportTerminateDebuggee": True}})
    theirs = {key: value for key, value in arguments.items() if key not in _OUR_KEYS}
    return await session.debugpy.request(
        "attach", theirs | {"connect": {"host": address[0], "port": address[1]}}
    )


def for_child(session: Session, theirs: Json) -> Json:
    """After `debugpy.listen`, debugpy asks for a session for each child. It chooses nothing else of that."""
    ours = {key: value for key, value in session.launch.items() if not key.endswith("Task")}
    child = {"name": f"Subprocess {int(theirs['subProcessId'])}", "subProcessId": int(theirs["subProcessId"])}
    return {"request": "attach", "configuration": ours | child}


async def _call_hub(session: Session, address: Address, token: str | None, number: int) -> None:
    if not token:
        raise Denied(
            'It needs the "token" from the attach configuration that `tensordbg run --listen` wrote.'
        )
    line, _ = await asyncio.to_thread(channel.call, address, token, role="editor", number=number)
    session.connection = line.socket
    if not number:
        await children.follow(session, address, token)


def _is_hub(session: Session, address: Address) -> bool:
    """If it is not, the connection is kept for the session. debugpy may not speak first."""
    connection, greeting = socket.create_connection(address, channel.SECONDS_TO_LOG_IN), b""
    connection.settimeout(_SECONDS_FOR_A_GREETING)
    with contextlib.suppress(TimeoutError):
        greeting = connection.recv(len(channel.GREETING), socket.MSG_PEEK)
    if greeting == channel.GREETING:
        connection.close()
        return True
    connection.settimeout(None)
    session.connection = channel.Channel(connection).socket
    return False


def _address(arguments: Json) -> Address:
    given = arguments.get("connect", arguments)
    host, port = (given.get("host") or LOOPBACK, given.get("port")) if isinstance(given, dict) else ("", None)
    if not (isinstance(host, str) and str(port).isdecimal() and int(str(port)) < 1 << 16):
        raise Refusal('To attach, give "connect": {"host": "127.0.0.1", "port": 5678}, with the right port.')
    return host, int(str(port))


HANDLERS: dict[str, Handler] = {"attach": attach}

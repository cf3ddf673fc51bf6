"""Loading the agent into the script's process, before the editor sets its breakpoints."""

import asyncio
import contextlib
import importlib.metadata
import json
import os
from dataclasses import replace
from typing import Any

from tensordbg.dap import children, launch
from tensordbg.dap.paths import Paths
from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Session
from tensordbg.jobs import channel, loading
from tensordbg.jobs.channel import Denied, Message
from tensordbg.jobs.hub import Hub, Process
from tensordbg.jobs.ticket import Ticket
from tensordbg.runtimes.support import SUPPORTED
from tensordbg.store.files import STATE_FOLDER

_STARTER = "tensordbg.agent.start"
# In hexadecimal, since versions of debugpy quote a string in different ways.
_FACTS = f"""(lambda json, os, sys: json.dumps({{
    "folder": os.getcwd(),
    "command": [os.path.abspath(sys.argv[0]), *sys.argv[1:]],
    "has_agent": {_STARTER!r} in sys.modules,
    "debugpy": sys.modules["debugpy"].__version__,
    "frameworks": [each for each in {[each.module for each in SUPPORTED]} if each in sys.modules],
}}).encode().hex())(*map(__import__, ["json", "os", "sys"]))"""


async def load(session: Session) -> None:
    try:
        await (_after_attach(session) if session.is_attached else _after_launch(session))
        can_invalidate = bool(session.client.get("supportsInvalidatedEvent"))
        greeting = await session.agent("greet", can_invalidate=can_invalidate)
    except (Refusal, OSError, ValueError, Denied) as failure:
        return session.say(
            f"Only Python can be debugged, not graphs: {str(failure).strip().splitlines()[-1]}"
        )
    session.has_agent, session.is_here = True, greeting["machine"] == channel.machine()
    return (
        None
        if greeting["rank"] is None
        else session.editor.event("tensordbgRank", {"rank": greeting["rank"]})
    )


async def _after_launch(session: Session) -> None:
    given = session.launch
    folder = os.path.join(given.get("workspaceFolder") or "", STATE_FOLDER)
    ticket = Ticket(
        ("", 0),
        "",
        folder,
        launch.command_of(given),
        record=session.record,
        has_index=given.get("index", True),
    )
    if "recording" not in given:
        session.hub = hub = _new_hub(session)
        await children.follow(session, hub.address, hub.token)
        wanted: Any = {True: "all", False: "none"}.get(given.get("subProcess"), "default")  # type: ignore[arg-type]
        ticket = replace(
            ticket, hub=hub.address, token=hub.token, debugger=loading.debugpy_folder(), children=wanted
        )
    await _evaluate(session, f"exec({loading.code_to_call(_STARTER, ticket.fields)!r}, {{}})")


def _new_hub(session: Session) -> Hub:
    """When the script fails or is killed, its job ends. A child's output would keep debugpy waiting."""
    said, loop = set[str](), asyncio.get_running_loop()

    def hear(process: Process, message: Message) -> None:
        said.update(() if process.number else message)
        if "has_left" in said and "has_ended_well" not in said:
            hub.close()
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(session.has_died.set)

    hub = Hub(hear=hear)
    return hub


async def _after_attach(session: Session) -> None:
    facts = json.loads(bytes.fromhex((await _evaluate(session, _FACTS)).strip("'")))
    session.paths = Paths.of(session.launch.get("pathMappings"), facts["folder"])
    if facts["has_agent"]:
        return
    if facts["debugpy"] != (tested := importlib.metadata.version("debugpy")):
        session.say(
            f"The script has debugpy {facts['debugpy']}, and tensordbg is tested with {tested} alone."
        )
    if facts["frameworks"]:
        session.editor.event("output", {"category": "console", "output": _LATE})
    ticket = Ticket(("", 0), "", STATE_FOLDER, facts["command"], has_index=session.launch.get("index", True))
    await _evaluate(session, f"exec({loading.code_to_carry(_STARTER, ticket.fields)!r}, {{}})")


_LATE = "tensordbg: Graphs that were built or compiled before now may have no lines, or no nodes.\n"


async def _evaluate(session: Session, expression: str) -> str:
    """With no frame. Only for the clipboard is the result not cut short."""
    reply = await session.debugpy.request("evaluate", {"expression": expression, "context": "clipboard"})
    return str(reply["result"])

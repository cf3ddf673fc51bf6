"""Continuing and stepping: by nodes at a node stop, by debugpy otherwise."""

import functools

from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json

MOTIONS = {
    "continue": "continue",
    "stepIn": "into",
    "next": "over",
    "stepOut": "out",
    "stepBack": "back",
    "reverseContinue": "reverse",
}


def stopped_event(session: Session, body: Json) -> Json:
    details = session.stops.get(body.get("threadId", 0), {})
    body = body | {k: details[k] for k in ("reason", "description", "hitBreakpointIds") if k in details}
    hits = [session.aliases.get(each, each) for each in body.get("hitBreakpointIds", [])]
    return body | ({"hitBreakpointIds": hits} if hits else {})


async def move_unasked(session: Session, thread: int, motion: str) -> None:
    """For a command in the console. The editor does not expect the script to go on, so it is told first."""
    session.editor.event("continued", {"threadId": thread, "allThreadsContinued": True})
    session.editor.event("movedByCommand")
    command = next((command for command, each in MOTIONS.items() if each == motion), "continue")
    await move(command, session, {"threadId": thread}, motion)


async def move_if_stopped(command: str, session: Session, arguments: Json) -> Json:
    """pydevd never answers a `continue` that finds nothing stopped, as the second of a double click does."""
    async with session.moving:
        if session.python_stop:
            return await move(command, session, arguments)
    if command != "continue":
        raise Refusal("The script is running.")
    return {"allThreadsContinued": True}


async def move(command: str, session: Session, arguments: Json, motion: str = "") -> Json:
    thread = arguments["threadId"]
    if session.tasks and session.stops:
        await session.agent("cancel")
    if not session.is_at_node(thread):
        return await _move_in_python(command, session, arguments)
    details = await session.agent("resume", thread=thread, motion=motion or MOTIONS[command])
    session.node_frames.clear()
    if details is None:
        session.leave_stops()
        return await session.ask_unless_ended("continue", {"threadId": thread})
    session.stops[thread] |= details
    _stay_stopped(session, thread)
    return {}


async def goto(session: Session, arguments: Json) -> Json:
    if session.is_at_node(arguments["threadId"]):
        raise Refusal("Jump to Cursor needs a Python stop, and this is a node stop.")
    return await session.debugpy.request("goto", arguments)


async def _move_in_python(command: str, session: Session, arguments: Json) -> Json:
    if command in ("stepBack", "reverseContinue"):
        raise Refusal(
            "Going back needs a node stop, and this is a Python stop. Step Into a line that runs nodes."
        )
    if command == "stepIn" and session.has_agent and not arguments.get("targetId"):
        await session.agent("step_into", thread=arguments["threadId"])
    session.leave_stops()
    return await session.ask_unless_ended(command, arguments)


async def pause(session: Session, arguments: Json) -> Json:
    return await session.debugpy.request("pause", {"threadId": "*"})


def _stay_stopped(session: Session, thread: int) -> None:
    body = session.python_stop = stopped_event(session, {"threadId": thread, "allThreadsStopped": True})
    session.follow_ups.append(("stopped", body))


HANDLERS: dict[str, Handler] = {
    "goto": goto,
    "pause": pause,
    **{command: functools.partial(move_if_stopped, command) for command in MOTIONS},
}

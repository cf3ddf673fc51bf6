"""Step Into Target: from a Python line or a node into native code."""

import contextlib

from tensordbg.dap import motion
from tensordbg.dap.native.link import Link
from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Session
from tensordbg.dap.stack import OWN_CODE
from tensordbg.dap.wire import Json
from tensordbg.engine.ports import Kernels


async def step_in(link: Link, session: Session, arguments: Json) -> Json:
    thread = arguments["threadId"]
    if session.is_at_node(thread):
        await _enter_node(link, session, thread)
    elif arguments["targetId"] == OWN_CODE:
        await _arm(link, [])
        session.at_next_stop = lambda body: _come_back(
            link, session, body, "This line ran no native code of yours that has debug information."
        )
        await motion.move("next", session, {"threadId": thread})
    else:
        session.at_next_stop = lambda body: _at_first_node(link, session, body)
        await motion.move("stepIn", session, {"threadId": thread})
    return {}


async def _arm(link: Link, kernels: list[Kernels]) -> None:
    link.is_entering, link.last_motion = True, ""
    if problem := await link.update():
        link.is_entering = link.is_at_node = False
        raise Refusal(problem)
    debugger = link.debugger
    assert debugger

    async def add() -> None:
        await debugger.entries.add_users()
        await debugger.entries.add_frameworks(kernels)

    await debugger.target.halted(add)


async def _disarm(link: Link) -> None:
    link.is_entering = link.is_at_node = False
    if debugger := link.debugger:
        await debugger.target.halted(debugger.entries.clear)
    await link.update()


async def _at_first_node(link: Link, session: Session, body: Json) -> None:
    try:
        if not session.is_at_node(body["threadId"]):
            raise Refusal("No node ran before this stop, so there is no kernel to enter.")
        session.python_stop = body
        await _enter_node(link, session, body["threadId"])
    except Refusal as refusal:
        session.say(str(refusal))
        session.announce_stop(body)


async def _enter_node(link: Link, session: Session, thread: int) -> None:
    """The node has run already, so it is computed once more, and that result is dropped."""
    node = await session.agent("kernel_of_node", thread=thread)
    if not node:
        raise Refusal("This node cannot be computed again. Put a breakpoint in its kernel instead.")
    link.is_at_node = True
    await _arm(link, [Kernels(**each) for each in node["kernels"]])
    body, session.python_stop = session.python_stop or {}, None

    async def compute() -> None:
        try:
            await session.agent("compute_again", thread=thread)
            why = f"Found no kernel of {node['name']} to stop in."
        except Refusal as refusal:
            why = f"Computing {node['name']} again has failed: {refusal}"
        await _come_back(link, session, body | {"reason": "step", "hitBreakpointIds": []}, why)

    link.spawn(compute())


async def _come_back(link: Link, session: Session, body: Json, why_not_entered: str) -> None:
    if not link.last_motion:
        session.say(why_not_entered)
    await _disarm(link)
    # The step that has led into native code is over for the user, who has chosen Continue there.
    if link.last_motion == "continue" and body["reason"] == "step":
        with contextlib.suppress(Refusal):
            await motion.move("continue", session, {"threadId": body["threadId"]})
    else:
        session.announce_stop(body)

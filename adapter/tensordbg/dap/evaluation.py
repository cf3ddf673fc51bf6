"""Hover, Watch and the Debug Console."""

from urllib.parse import urlsplit
from urllib.request import url2pathname

from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json


async def evaluate(session: Session, arguments: Json) -> Json:
    if session.has_agent and (frame := arguments.get("frameId")):
        found = await session.agent("evaluate", request=_with_local_path(arguments), **session.locate(frame))
        if found is not None:
            kept = ("type", "variablesReference", "presentationHint")
            return {"result": found["value"]} | {key: found[key] for key in kept if key in found}
    return await session.debugpy.request("evaluate", arguments)


async def completions(session: Session, arguments: Json) -> Json:
    where = session.locate(arguments.get("frameId") or 0)
    if "thread" in where:
        # A node frame has no Python frame of its own; the running one knows the module's names.
        stack = await session.debugpy.request("stackTrace", {"threadId": where["thread"], "levels": 1})
        if not stack["stackFrames"]:
            return {"targets": []}
        arguments = arguments | {"frameId": stack["stackFrames"][0]["id"]}
    return await session.debugpy.request("completions", arguments)


async def set_expression(session: Session, arguments: Json) -> Json:
    if "thread" in session.locate(arguments.get("frameId") or 0):
        raise Refusal("The values in a node frame cannot be changed.")
    return await session.debugpy.request("setExpression", arguments)


def _with_local_path(arguments: Json) -> Json:
    """In a remote window, VS Code sends the hovered file as a URI here, though as a path elsewhere."""
    path = (arguments.get("source") or {}).get("path", "")
    if "://" not in path:
        return arguments
    return arguments | {"source": {"path": url2pathname(urlsplit(path).path)}}


HANDLERS: dict[str, Handler] = {
    "evaluate": evaluate,
    "completions": completions,
    "setExpression": set_expression,
}

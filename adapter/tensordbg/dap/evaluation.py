"""Hover, Watch and the Debug Console."""

from urllib.parse import urlsplit
from urllib.request import url2pathname

from tensordbg.dap import launch, motion
from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json


async def evaluate(session: Session, arguments: Json) -> Json:
    if session.has_agent and (frame := arguments.get("frameId")):
        if arguments.get("context") == "repl" and (
            reply := await session.agent("command", text=arguments["expression"], **session.locate(frame))
        ):
            return await _carry_out(session, reply)
        found = await session.agent(
            "evaluate", request=_with_path(session, arguments), **session.locate(frame)
        )
        if found is not None:
            kept = ("type", "variablesReference", "presentationHint")
            return {"result": found["value"]} | {key: found[key] for key in kept if key in found}
    return await session.debugpy.request("evaluate", arguments)


async def completions(session: Session, arguments: Json) -> Json:
    where, ours = session.locate(arguments.get("frameId") or 0), []
    if session.has_agent and arguments.get("frameId") and "\n" not in arguments["text"]:
        # The editor counts in UTF-16 units.
        typed = (
            arguments["text"]
            .encode("utf-16-le")[: 2 * (arguments["column"] - 1)]
            .decode("utf-16-le", "ignore")
        )
        length, words = await session.agent("complete", text=typed, **where)
        units = len(typed[len(typed) - length :].encode("utf-16-le")) // 2
        # From 0, whatever the protocol says: so VS Code reads it, and debugpy writes it.
        start = arguments["column"] - 1 - units
        ours = [{"label": word, "type": "keyword", "start": start, "length": units} for word in words]
        if ours and len(typed.split()) + typed[-1:].isspace() > 1:
            return {"targets": ours}
    if "thread" in where:
        # A node frame has no Python frame of its own; the running one knows the module's names.
        stack = await session.debugpy.request("stackTrace", {"threadId": where["thread"], "levels": 1})
        if not stack["stackFrames"]:
            return {"targets": ours}
        arguments = arguments | {"frameId": stack["stackFrames"][0]["id"]}
    return {"targets": (await session.debugpy.request("completions", arguments))["targets"] + ours}


async def set_expression(session: Session, arguments: Json) -> Json:
    where = session.locate(arguments.get("frameId") or 0)
    if "thread" not in where:
        return await session.debugpy.request("setExpression", arguments)
    if found := await session.agent(
        "set_output", name=arguments["expression"], value=arguments["value"], **where
    ):
        return _as_set(found)
    raise Refusal("In a node frame, only the node's outputs can be changed. Set $out.")


async def set_variable(session: Session, arguments: Json) -> Json:
    given = {
        "reference": arguments["variablesReference"],
        "name": arguments["name"],
        "value": arguments["value"],
    }
    if any(map(session.is_at_node, session.stops)) and (found := await session.agent("set_output", **given)):
        return _as_set(found)
    return await session.debugpy.request("setVariable", arguments)


def _as_set(variable: Json) -> Json:
    return {key: variable[key] for key in ("value", "variablesReference")}


async def _carry_out(session: Session, reply: Json) -> Json:
    if reply["hasFailed"]:
        raise Refusal(reply["text"])
    if reply["motion"] == "exit":
        await launch.terminate(session, {})
    elif reply["motion"]:
        await motion.move_unasked(session, reply["thread"], reply["motion"])
    return {"result": reply["text"], "variablesReference": 0}


def _with_path(session: Session, arguments: Json) -> Json:
    """In a remote window, VS Code sends the hovered file as a URI here, though as a path elsewhere."""
    path = (arguments.get("source") or {}).get("path", "")
    if "://" not in path:
        return arguments
    return arguments | {"source": {"path": session.paths.remote(url2pathname(urlsplit(path).path))}}


HANDLERS: dict[str, Handler] = {
    "evaluate": evaluate,
    "completions": completions,
    "setExpression": set_expression,
    "setVariable": set_variable,
}

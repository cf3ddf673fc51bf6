"""Requests of our own, by which the editor decorates the source at a stop."""

from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json


async def inline_values(session: Session, arguments: Json) -> Json:
    """The editor sends its `text` of the file at `path`, which may have been edited since the launch."""
    if not session.has_agent:
        return {"values": []}
    view = {key: arguments[key] for key in ("path", "text", "first", "last")}
    return {"values": await session.agent("inline_values", **view, **session.locate(arguments["frameId"]))}


async def node_span(session: Session, arguments: Json) -> Json:
    where = session.locate(arguments["frameId"])
    if "frame" in where:
        return {"span": None}
    return {"span": await session.agent("node_span", path=arguments["path"], text=arguments["text"], **where)}


HANDLERS: dict[str, Handler] = {"inlineValues": inline_values, "nodeSpan": node_span}

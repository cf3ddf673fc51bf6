"""Requests of our own, by which the editor's panels get what they draw."""

from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json

_TENSOR_ACTIONS = {"heat", "grid", "cell", "find", "locate", "images", "histogram", "save"}


async def tensor_view(session: Session, arguments: Json) -> Json:
    """`show` takes an expression, or else a variable's reference. The other actions are on what it showed."""
    panel, action, given = arguments["panel"], arguments["action"], arguments.get("arguments") or {}
    if action == "close":
        return await _ask(session, "close_panel", panel=panel)
    where = session.locate(arguments["frameId"])
    if action == "show":
        return await _ask(
            session, "show_tensor", panel=panel, subject=arguments["subject"], settings=given, **where
        )
    return await _ask(
        session, "tensor_view", panel=panel, action=tensor_action(arguments), arguments=given, **where
    )


def tensor_action(arguments: Json) -> str:
    if (action := arguments["action"]) not in _TENSOR_ACTIONS:
        raise Refusal(f"The tensor viewer has no action {action!r}.")
    return str(action)


async def graph_view(session: Session, arguments: Json) -> Json:
    action, given = arguments["action"], arguments.get("arguments") or {}
    if action not in ("draw", "search"):
        raise Refusal(f"The graph view has no action {action!r}.")
    where, hidden = session.locate(arguments["frameId"]), arguments.get("hidden") or []
    return await _ask(session, "graph_view", action=action, hidden=hidden, arguments=given, **where)


async def health_view(session: Session, arguments: Json) -> Json:
    """Only `pin` needs a stop."""
    match arguments["action"]:
        case "read":
            return await _ask(session, "health", parameter=arguments.get("parameter") or "")
        case "pin":
            return await _ask(
                session, "pin", expression=arguments["expression"], **session.locate(arguments["frameId"])
            )
        case "unpin":
            return await _ask(session, "unpin", name=arguments["name"])
        case "close":
            return await _ask(session, "close_health")
    raise Refusal(f"Training health has no action {arguments['action']!r}.")


async def cancel(session: Session, arguments: Json) -> Json:
    """By a request's id, VS Code only gives up what it asked at a stop that is over."""
    return await _ask(session, "cancel") if session.has_agent and "progressId" in arguments else {}


async def _ask(session: Session, method: str, **arguments: object) -> Json:
    if not session.has_agent:
        raise Refusal("Only Python is being debugged.")
    return await session.agent(method, **arguments) or {}


HANDLERS: dict[str, Handler] = {
    "tensorView": tensor_view,
    "graphView": graph_view,
    "healthView": health_view,
    "cancel": cancel,
}

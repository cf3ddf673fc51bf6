"""The call stack: node frames on top of Python's."""

import os
import sys

from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json

# The ids of our targets for Step Into.
OWN_CODE, KERNEL = NATIVE_TARGETS = (1 << 30, (1 << 30) + 1)


async def stack_trace(session: Session, arguments: Json) -> Json:
    if not session.has_agent:
        return await session.debugpy.request("stackTrace", arguments)
    thread = arguments["threadId"]
    whole = await session.debugpy.request("stackTrace", arguments | {"startFrame": 0, "levels": 0})
    running = [] if "recording" in session.launch else whole["stackFrames"]
    # That is how `multiprocessing` starts Python.
    if session.launch.get("process") and running and running[-1].get("source", {}).get("path") == "<string>":
        running.pop()
    frames = await _node_frames(session, thread) + await _in_original_source(session, running)
    for each in frames if session.is_attached else ():
        _refer_if_remote(session, each.get("source") or {})
    start, levels = arguments.get("startFrame") or 0, arguments.get("levels") or len(frames)
    return {"stackFrames": frames[start : start + levels], "totalFrames": len(frames)}


async def source(session: Session, arguments: Json) -> Json:
    if path := session.remote_sources.get(arguments.get("sourceReference", 0)):
        return {"content": await session.agent("read_source", path=path), "mimeType": "text/x-python"}
    return await session.debugpy.request("source", arguments)


async def scopes(session: Session, arguments: Json) -> Json:
    where = session.locate(arguments["frameId"])
    if "frame" in where:
        return await session.debugpy.request("scopes", arguments)
    groups = await session.agent("scopes", **where)
    return {
        "scopes": [
            {"name": group["name"], "variablesReference": group["variablesReference"], "expensive": False}
            for group in groups
        ]
    }


async def exception_info(session: Session, arguments: Json) -> Json:
    if finding := session.stops.get(arguments["threadId"], {}).get("finding"):
        return {"exceptionId": finding["check"], "description": finding["message"], "breakMode": "always"}
    info = await session.debugpy.request("exceptionInfo", arguments)
    if advice := session.stops.get(arguments["threadId"], {}).get("advice"):
        info["description"] = f"{info.get('description', '')}\n\n{advice}"
    return info


async def step_in_targets(session: Session, arguments: Json) -> Json:
    where = session.locate(arguments["frameId"])
    has_native = sys.platform == "linux" and session.is_here and "recording" not in session.launch
    if "frame" in where:
        theirs = (await session.debugpy.request("stepInTargets", arguments))["targets"]
        ours = [
            {"id": OWN_CODE, "label": "Your native code"},
            {"id": KERNEL, "label": "The native kernel of the first node"},
        ]
        return {"targets": theirs + ours * (has_native and not any(map(session.is_at_node, session.stops)))}
    node = has_native and await session.agent("kernel_of_node", thread=where["thread"])
    return {
        "targets": [{"id": KERNEL, "label": f"The native kernel of {node['name']}, computed again"}]
        if node
        else []
    }


async def _node_frames(session: Session, thread: int) -> list[Json]:
    if not session.is_at_node(thread):
        return []
    known = {place: number for number, place in session.node_frames.items()}
    frames = []
    for index, frame in enumerate(await session.agent("frames", thread=thread)):
        number = known.get((thread, index)) or session.new_id()
        session.node_frames[number] = (thread, index)
        hint = "normal" if frame.pop("isNode") else "subtle"
        frames.append({"id": number, "line": 0, "column": 0, "presentationHint": hint} | _placed(frame))
    return frames


async def _in_original_source(session: Session, frames: list[Json]) -> list[Json]:
    positions = [(frame.get("source", {}).get("path", ""), frame["line"]) for frame in frames]
    originals = await session.agent("original_positions", positions=positions)
    return [frame | _placed(original or {}) for frame, original in zip(frames, originals, strict=True)]


def _refer_if_remote(session: Session, source: Json) -> None:
    """A file that happens to have the same path here may have other lines."""
    path, known = source.get("path"), session.remote_sources
    if not path or source.get("sourceReference"):
        return
    local = session.paths.local(path)
    is_mapped = any(local.startswith(root) for root, _ in session.paths.roots)
    if not (os.path.exists(local) and (is_mapped or session.is_here)):
        source["sourceReference"] = next((n for n in known if known[n] == path), None) or session.new_id()
        known[source["sourceReference"]] = path


def _placed(frame: Json) -> Json:
    if path := frame.pop("path", None):
        frame["source"] = {"name": os.path.basename(path), "path": path}
    return frame


HANDLERS: dict[str, Handler] = {
    "stackTrace": stack_trace,
    "source": source,
    "scopes": scopes,
    "exceptionInfo": exception_info,
    "stepInTargets": step_in_targets,
}

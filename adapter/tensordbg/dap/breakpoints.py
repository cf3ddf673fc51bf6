"""Setting breakpoints. Those that Python could also stop at go to debugpy as well as to the agent."""

from collections.abc import Callable

from tensordbg.checks.settings import CHECKS
from tensordbg.dap import launch
from tensordbg.dap.native.kinds import is_source
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json
from tensordbg.engine.listing import SUFFIX
from tensordbg.engine.sources import Source
from tensordbg.store.files import read_text


async def set_breakpoints(session: Session, arguments: Json) -> Json:
    path = arguments["source"].get("path")
    if not session.has_agent or not path:
        return await session.debugpy.request("setBreakpoints", arguments)

    def is_for_python(point: Json) -> bool:
        return point.get("column") is None and not path.endswith(SUFFIX)

    async with session.configuring:
        points, answers = await _ask_debugpy(session, "setBreakpoints", arguments, is_for_python)
        statuses = await session.agent("set_line_breakpoints", path=path, points=points)
    # debugpy's refusal stands until a node turns up: the file may be missing, or a library's.
    merged = [
        status | answer if status["verified"] else answer | status
        for status, answer in zip(statuses, answers, strict=True)
    ]
    return {"breakpoints": merged}


async def set_function_breakpoints(session: Session, arguments: Json) -> Json:
    if not session.has_agent:
        return await session.debugpy.request("setFunctionBreakpoints", arguments)

    def is_for_python(point: Json) -> bool:
        return bool(point["name"].strip("<>").isidentifier())

    async with session.configuring:
        points, _ = await _ask_debugpy(session, "setFunctionBreakpoints", arguments, is_for_python)
        return {"breakpoints": await session.agent("set_name_breakpoints", points=points)}


async def data_breakpoint_info(session: Session, arguments: Json) -> Json:
    name, reference, frame = arguments["name"], arguments.get("variablesReference"), arguments.get("frameId")
    data_id = None
    if session.has_agent and (reference or frame):
        where = {"reference": reference} if reference else session.locate(arguments["frameId"])
        data_id = await session.agent("identify_variable", name=name, **where)
    if data_id is None:
        return {"dataId": None, "description": f"{name} is not a framework's variable or parameter."}
    return {"dataId": data_id, "description": name, "accessTypes": ["write"], "canPersist": False}


async def set_data_breakpoints(session: Session, arguments: Json) -> Json:
    points = [point | {"id": session.new_id()} for point in arguments["breakpoints"]]
    if not session.has_agent:
        return {"breakpoints": [{"verified": False} for _ in points]}
    return {"breakpoints": await session.agent("set_data_breakpoints", points=points)}


async def set_exception_breakpoints(session: Session, arguments: Json) -> Json:
    filters = [name for name in arguments["filters"] if name not in CHECKS]
    async with session.configuring:
        if session.has_agent:
            await launch.set_checks(session, arguments["filters"])
        if session.has_agent and not arguments.get("exceptionOptions"):
            await session.agent("stop_on_uncaught", is_on="uncaught" in filters)
            filters.append("uncaught")
        return await session.debugpy.request("setExceptionBreakpoints", arguments | {"filters": filters})


async def breakpoint_locations(session: Session, arguments: Json) -> Json:
    """Where an inline breakpoint can go: a column for each operation that has one of its own."""
    path = arguments["source"].get("path") or ""
    if is_source(path):
        return {"breakpoints": [{"line": arguments["line"]}]}
    source, found = Source(path, read_text(session.paths.local(path))), []
    last = min(arguments.get("endLine") or arguments["line"], len(source.lines))
    for line in range(arguments["line"], last + 1):
        found.append({"line": line})
        columns = source.inline_columns(line)
        found += [{"line": line, "column": source.editor_column(line, column)} for column in columns]
    return {"breakpoints": found}


async def _ask_debugpy(
    session: Session, command: str, arguments: Json, is_for_python: Callable[[Json], bool]
) -> tuple[list[Json], list[Json]]:
    """All the breakpoints with their ids and final lines, and what debugpy said of each."""
    points = arguments.get("breakpoints") or []
    theirs = {k: v for k, v in arguments.items() if k != "lines"} | {
        "breakpoints": list(filter(is_for_python, points))
    }
    replies = iter((await session.debugpy.request(command, theirs))["breakpoints"])
    answers = [next(replies) if is_for_python(point) else {"id": session.new_id()} for point in points]
    settled = ({key: answer[key] for key in ("id", "line") if key in answer} for answer in answers)
    return [point | facts for point, facts in zip(points, settled, strict=True)], answers


HANDLERS: dict[str, Handler] = {
    "setBreakpoints": set_breakpoints,
    "setFunctionBreakpoints": set_function_breakpoints,
    "dataBreakpointInfo": data_breakpoint_info,
    "setDataBreakpoints": set_data_breakpoints,
    "setExceptionBreakpoints": set_exception_breakpoints,
    "breakpointLocations": breakpoint_locations,
}

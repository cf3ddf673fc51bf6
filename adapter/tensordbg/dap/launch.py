"""Starting the script, and loading the agent before its first line."""

import asyncio
import os
from collections.abc import Collection

from tensordbg.checks.settings import CHECKS, Settings, UnknownCheck
from tensordbg.dap import recordings
from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json
from tensordbg.environment import interpreter, loading
from tensordbg.store.recording_folder import BadRecording

_CHECK_KEYS = ("check", "noCheck", "ignore")
_CAPABILITIES = {
    "supportsStepBack": True,
    "supportsCancelRequest": True,
    "supportsDataBreakpoints": True,
    "supportsBreakpointLocationsRequest": True,
}


async def initialize(session: Session, arguments: Json) -> Json:
    session.can_invalidate = bool(arguments.get("supportsInvalidatedEvent"))
    session.shows_progress = bool(arguments.get("supportsProgressReporting"))
    theirs = await session.debugpy.request("initialize", arguments)
    checks = [
        {"filter": name, "label": check.label, "description": check.description, "default": check.is_default}
        for name, check in CHECKS.items()
    ]
    return (
        theirs
        | _CAPABILITIES
        | {"exceptionBreakpointFilters": [*theirs["exceptionBreakpointFilters"], *checks]}
    )


async def launch(session: Session, arguments: Json) -> Json:
    try:
        arguments = recordings.as_launch(arguments) if "recording" in arguments else arguments
        Settings.choose(*(_names(arguments, key) for key in _CHECK_KEYS))
        python = await asyncio.to_thread(_checked_python, arguments)
        session.record = recordings.requested(arguments, _names(arguments, "recordNodes"))
    except (interpreter.Unusable, FileNotFoundError, UnknownCheck, BadRecording) as problem:
        raise Refusal(str(problem)) from None
    if session.record:
        session.editor.event(
            "output", {"category": "console", "output": f"Recording to {session.record[0]}\n"}
        )
    given = {key: value for key, value in arguments.items() if key != "pythonPath"}
    # A child that debugpy has attached to waits until the editor attaches too.
    session.launch = {"subProcess": False} | given | {"python": python}
    return await session.debugpy.request("launch", session.launch)


async def attach(session: Session, arguments: Json) -> Json:
    raise Refusal('tensordbg cannot attach to a running script. Use "request": "launch".')


async def configuration_done(session: Session, arguments: Json) -> Json:
    async with session.configuring:
        return await session.debugpy.request("configurationDone", arguments)


async def load_agent(session: Session) -> None:
    command = _command(session.launch) if session.launch.get("index", True) else None
    code = loading.code_to_call(
        "tensordbg.agent.start",
        session.launch.get("workspaceFolder"),
        command,
        session.record,
        session.can_invalidate,
    )
    try:
        await session.debugpy.request("evaluate", {"expression": f"exec({code!r}, {{}})"})
        session.has_agent = True
    except Refusal as failure:
        session.say(f"Only Python can be debugged, not graphs: {str(failure).strip().splitlines()[-1]}")


async def set_checks(session: Session, filters: Collection[str]) -> None:
    """Those that are ticked in the editor, and then what the launch adds and takes away."""
    on, off, ignored = (_names(session.launch, key) for key in _CHECK_KEYS)
    on += [name for name in CHECKS if name in filters]
    await session.agent("set_checks", script=_command(session.launch)[0], on=on, off=off, ignored=ignored)


def _names(launch: Json, key: str) -> list[str]:
    names = launch.get(key) or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise Refusal(f'"{key}" has to be a list of strings.')
    return list(names)


def _command(launch: Json) -> list[str]:
    program, arguments = launch.get("program"), launch.get("args") or []
    script = (
        os.path.abspath(os.path.join(launch.get("cwd") or "", program)) if program else launch.get("module")
    )
    return [str(script or "code"), *map(str, arguments if isinstance(arguments, list) else [arguments])]


def _checked_python(arguments: Json) -> list[str]:
    folder, program = arguments.get("cwd") or "", arguments.get("program")
    if folder and not os.path.isdir(folder):
        raise FileNotFoundError(f'The working directory {folder} ("cwd") does not exist.')
    if program is not None and not os.path.exists(os.path.join(folder, program)):
        raise FileNotFoundError(f'The script {os.path.join(folder, program)} ("program") does not exist.')
    if program and not folder:
        # debugpy would change to the script's folder, and then look for a relative path from there.
        arguments["program"] = os.path.abspath(program)
    given = arguments.get("python") or arguments.get("pythonPath") or interpreter.default()
    command = [given] if isinstance(given, str) else list(given)
    command[0] = interpreter.locate(command[0], folder)
    interpreter.version(command, {**os.environ, **(arguments.get("env") or {})})
    return command


HANDLERS: dict[str, Handler] = {
    "initialize": initialize,
    "launch": launch,
    "attach": attach,
    "configurationDone": configuration_done,
}

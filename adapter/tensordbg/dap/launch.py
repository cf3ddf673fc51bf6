"""Starting the script."""

import asyncio
import os
from collections.abc import Collection

from tensordbg.checks.settings import CHECKS, Settings, UnknownCheck
from tensordbg.dap import recordings
from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json
from tensordbg.environment import interpreter
from tensordbg.store.recording_folder import BadRecording

_CHECK_KEYS = ("check", "noCheck", "ignore")
_CAPABILITIES = {
    # debugpy ends a script that it has launched, whatever `disconnect` asks for.
    "supportTerminateDebuggee": False,
    "supportsStepBack": True,
    "supportsCancelRequest": True,
    "supportsDataBreakpoints": True,
    "supportsBreakpointLocationsRequest": True,
}


async def initialize(session: Session, arguments: Json) -> Json:
    if not (arguments.get("linesStartAt1", True) and arguments.get("columnsStartAt1", True)):
        raise Refusal("tensordbg counts lines and columns from 1, as debugpy does.")
    session.client = arguments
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
    check_keys(session, arguments)
    try:
        arguments = recordings.as_launch(arguments) if "recording" in arguments else arguments
        python = await asyncio.to_thread(_checked_python, arguments)
        session.record = recordings.requested(arguments, _names(arguments, "recordNodes"))
    except (interpreter.Unusable, FileNotFoundError, BadRecording) as problem:
        raise Refusal(str(problem)) from None
    if session.record:
        session.editor.event(
            "output", {"category": "console", "output": f"Recording to {session.record[0]}\n"}
        )
    given = {key: value for key, value in arguments.items() if key != "pythonPath"}
    session.launch = given | {"python": python}
    # Children join through the hub. debugpy would have each helper wait for the editor too.
    return await session.debugpy.request("launch", session.launch | {"subProcess": False})


async def terminate(session: Session, arguments: Json) -> Json:
    is_gentle = session.launch.get("onTerminate") == "KeyboardInterrupt"
    if session.hub and not is_gentle:
        await asyncio.to_thread(session.hub.close)
    return await session.ask_unless_ended("terminate", arguments)


def check_keys(session: Session, arguments: Json) -> None:
    """Those that launching and attaching share."""
    if not session.client or session.launch:
        raise Refusal(
            "The session has been started already." if session.launch else "`initialize` comes first."
        )
    try:
        Settings.choose(*(_names(arguments, key) for key in _CHECK_KEYS))
    except UnknownCheck as problem:
        raise Refusal(str(problem)) from None


async def configuration_done(session: Session, arguments: Json) -> Json:
    async with session.configuring:
        return await session.debugpy.request("configurationDone", arguments)


async def set_checks(session: Session, filters: Collection[str]) -> None:
    """Those that are ticked in the editor, and then what the launch adds and takes away."""
    on, off, ignored = (_names(session.launch, key) for key in _CHECK_KEYS)
    on += [name for name in CHECKS if name in filters]
    await session.agent("set_checks", on=on, off=off, ignored=ignored)


def _names(launch: Json, key: str) -> list[str]:
    names = launch.get(key) or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise Refusal(f'"{key}" has to be a list of strings.')
    return list(names)


def command_of(launch: Json) -> list[str]:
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
    "terminate": terminate,
    "configurationDone": configuration_done,
}

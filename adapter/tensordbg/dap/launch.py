"""Starting the script, and loading the agent before its first line."""

import asyncio
import os
from pathlib import Path

import tensordbg
from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Handler, Session
from tensordbg.dap.wire import Json
from tensordbg.environment import interpreter

_CAPABILITIES = {
    "supportsStepBack": True,
    "supportsDataBreakpoints": True,
    "supportsBreakpointLocationsRequest": True,
}
# By path, so that the model's environment needs nothing installed and sys.path stays as it is.
_LOAD_AGENT = """
import importlib.util, sys
if sys.version_info < (3, 11):
    raise RuntimeError("tensordbg needs Python 3.11 or newer, and this is " + sys.version.split()[0])
spec = importlib.util.spec_from_file_location("tensordbg", {init}, submodule_search_locations=[{folder}])
sys.modules["tensordbg"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
importlib.import_module("tensordbg.agent.start").start({workspace}, {command})
"""


async def initialize(session: Session, arguments: Json) -> Json:
    return await session.debugpy.request("initialize", arguments) | _CAPABILITIES


async def launch(session: Session, arguments: Json) -> Json:
    try:
        python = await asyncio.to_thread(_checked_python, arguments)
    except (interpreter.Unusable, FileNotFoundError) as problem:
        raise Refusal(str(problem)) from None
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
    folder = Path(tensordbg.__file__).parent
    facts = {
        "init": str(folder / "__init__.py"),
        "folder": str(folder),
        "workspace": session.launch.get("workspaceFolder"),
        "command": _command(session.launch) if session.launch.get("index", True) else None,
    }
    code = _LOAD_AGENT.format_map({name: ascii(fact) for name, fact in facts.items()})
    try:
        await session.debugpy.request("evaluate", {"expression": f"exec({code!r}, {{}})"})
        session.has_agent = True
    except Refusal as failure:
        session.say(f"Only Python can be debugged, not graphs: {str(failure).strip().splitlines()[-1]}")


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

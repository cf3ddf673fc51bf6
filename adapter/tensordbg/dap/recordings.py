"""The launch keys for recordings. What they need is imported only then, so that F5 stays quick."""

import os
import sys

from tensordbg.dap.wire import Json
from tensordbg.store.recording_folder import BadRecording

_SCRIPTS_KEYS = ("program", "module", "code", "args", "pythonPath", "stopOnEntry", "noDebug", "record")


def as_launch(arguments: Json) -> Json:
    """Opening a recording is launching a program that plays it."""
    from tensordbg.environment import reading

    if not isinstance(arguments["recording"], str):
        raise BadRecording('"recording" has to be a path.')
    folder, path = os.path.abspath(arguments.get("cwd") or ""), _located(arguments, "recording")
    given = arguments.get("python")
    python = reading.python_for(path, given[0] if isinstance(given, list) else given)
    code = f"import tensordbg.agent.start as start; start.play({path!a}, {folder!a})"
    # The working directory comes first among the modules, and may be the recording's.
    ours = {"code": code, "python": python, "cwd": os.path.dirname(sys.executable), "index": False}
    kept = {key: value for key, value in arguments.items() if key not in _SCRIPTS_KEYS}
    return (
        kept | ours | {"console": "internalConsole", "workspaceFolder": kept.get("workspaceFolder") or folder}
    )


def requested(arguments: Json, nodes: list[str]) -> tuple[str, str, list[str], int] | None:
    if (
        arguments.get("noDebug")
        or "recording" in arguments
        or not any(k.startswith("record") for k in arguments)
    ):
        return None
    from tensordbg.engine.recording import choice

    folder, runs = arguments.get("record"), arguments.get("recordRuns")
    folder = _located(arguments, "record") if folder and isinstance(folder, str) else folder
    return choice.request(folder, None if runs is None else str(runs), nodes, arguments.get("recordBudget"))


def _located(arguments: Json, key: str) -> str:
    return os.path.abspath(os.path.join(arguments.get("cwd") or "", os.path.expanduser(arguments[key])))

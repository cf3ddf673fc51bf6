"""Tells the first request that is about native code, without importing what answers it."""

import contextlib
import os
import shutil

from tensordbg.dap.stack import NATIVE_TARGETS
from tensordbg.dap.wire import Json

PREFIX = "native:"
_SUFFIXES = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".c++",
    ".h",
    ".hh",
    ".hpp",
    ".hxx",
    ".inl",
    ".inc",
    ".tcc",
    ".cu",
    ".cuh",
)


def is_source(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def executable(launch: Json) -> str | None:
    """The path of the program, if that is a native one."""
    if isinstance(program := launch.get("program"), str):
        path = os.path.join(launch.get("cwd") or "", program)
        with (
            contextlib.suppress(OSError),
            open(path if os.path.exists(path) else shutil.which(program) or path, "rb") as file,
        ):
            return os.path.abspath(file.name) if file.read(4) == b"\x7fELF" else None
    return None


def is_native(command: str, arguments: Json, launch: Json) -> bool:
    match command:
        case "setBreakpoints":
            return is_source(arguments["source"].get("path") or "")
        case "setFunctionBreakpoints":
            return any(each["name"].startswith(PREFIX) for each in arguments.get("breakpoints") or [])
        case "configurationDone":
            return bool(launch.get("nativeCrashes"))
        case "stepIn":
            return arguments.get("targetId") in NATIVE_TARGETS
        case "evaluate":
            return arguments.get("context") == "repl" and arguments["expression"].startswith("-exec ")
    return False

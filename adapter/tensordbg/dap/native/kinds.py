"""Tells the first request that is about native code, without importing what answers it."""

import contextlib
import os
import shutil
from typing import Any, BinaryIO

from tensordbg.dap.peer import Refusal
from tensordbg.dap.stack import NATIVE_TARGETS
from tensordbg.dap.wire import Json

PREFIX = "native:"
_PIE = 0x08000000
_KINDS = {
    "ET_DYN": "a shared library, which cannot run on its own. Launch the script or program that loads it",
    "ET_REL": "an object file. Link it into an executable",
}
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
    """The path of the program, if that is a native one. Raises `Refusal` if that cannot run."""
    if isinstance(program := launch.get("program"), str):
        path = os.path.join(launch.get("cwd") or "", program)
        with (
            contextlib.suppress(OSError),
            open(path if os.path.exists(path) else shutil.which(program) or path, "rb") as file,
        ):
            if file.read(4) == b"\x7fELF":
                _check_runnable(file)
                return os.path.abspath(file.name)
    return None


def _check_runnable(file: BinaryIO) -> None:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        elf: Any = ELFFile(file)
        # A position-independent program has a library's type. If it is static, it has no loader either.
        flags = (tag for each in elf.iter_segments("PT_DYNAMIC") for tag in each.iter_tags("DT_FLAGS_1"))
        has_loader = any(elf.iter_segments("PT_INTERP"))
        if elf["e_type"] == "ET_EXEC" or has_loader or any(tag["d_val"] & _PIE for tag in flags):
            return
        kind = _KINDS.get(elf["e_type"], "no executable")
    except ELFError:
        kind = "damaged"
    raise Refusal(f'{file.name} ("program") is {kind}.')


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

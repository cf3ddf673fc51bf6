"""One stack for a native stop: native frames, the node that is running, and Python's frames."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from tensordbg.native import memory
from tensordbg.native.libraries import Libraries, is_interpreter
from tensordbg.native.mi import Json
from tensordbg.native.script import PythonThread
from tensordbg.native.target import Target, Thread

MOST_FRAMES = 1000


@dataclass(frozen=True, slots=True)
class NativeFrame:
    thread: Thread
    level: int
    name: str
    library: str
    # Empty if there is no source.
    path: str
    line: int
    # Steps end only in the user's code.
    is_users: bool
    # Where the debug information has its source, if that is not there.
    missing: str = ""


@dataclass(frozen=True, slots=True)
class FrozenFrame:
    """A node's or Python's, of which there is only text. With no position, it is a label."""

    name: str
    position: Json | None = None
    facts: Json | None = None
    is_node: bool = False


Frame = NativeFrame | FrozenFrame


async def native_frames(
    target: Target, libraries: Libraries, thread: Thread, is_users: Callable[[str], bool]
) -> list[NativeFrame]:
    """Down to the interpreter. gdb can only get past a frame once it has read that frame's library."""
    mapped = memory.mapped_code(target.process)
    while True:
        await target.select(thread)
        frames, needed = list[NativeFrame](), []
        for each in (await target.gdb.ask("-stack-list-frames", "--no-frame-filters", 0, MOST_FRAMES - 1))[
            "stack"
        ]:
            address = int(each.get("addr", "0"), 16)
            file = next((code.path for code in mapped if address in code.addresses), "")
            if frames and is_interpreter(file) and not all(is_interpreter(f.library) for f in frames):
                break
            if (library := libraries.all.get(file)) and not library.is_read:
                needed = [library]
                break
            frames.append(_frame(thread, each, file, is_users))
            if frames[-1].name.startswith("_PyEval_EvalFrame"):
                break
        if not await libraries.read(needed):
            return frames


def _frame(thread: Thread, listed: Json, file: str, is_users: Callable[[str], bool]) -> NativeFrame:
    source = listed.get("fullname", "")
    path = os.path.normpath(source) if os.path.isfile(source) else ""
    name = listed.get("func", "??").replace("(anonymous namespace)::", "")
    is_python = is_interpreter(file) or "/lib-dynload/" in file
    return NativeFrame(
        thread,
        int(listed["level"]),
        listed.get("addr", name) if name == "??" else name,
        os.path.basename(file),
        path,
        int(listed.get("line", 0)),
        bool(path) and not is_python and is_users(path),
        "" if path else source,
    )


def caller_of(thread: Thread, python: dict[int, PythonThread], posts: dict[int, object]) -> int | None:
    """The Python thread that it is, or the only one that it can be working for."""
    if thread.id in python:
        return thread.id
    candidates = [each for each in python if isinstance(posts.get(each), dict)] or list(python)
    return candidates[0] if len(candidates) == 1 else None


def frozen_frames(python: PythonThread, post: object, is_same_thread: bool) -> list[FrozenFrame]:
    frames = [] if is_same_thread else [FrozenFrame(f"meanwhile, on {python.name}")]
    if isinstance(post, dict):
        facts = {key: str(post[key]) for key in ("name", "op", "pass", "run")}
        frames.append(FrozenFrame(f"{post['name']} ({post['op']})", post["site"] or {}, facts, is_node=True))
    for each in python.frames:
        names = {local["name"]: local["repr"] or "" for local in each["locals"] or ()}
        frames.append(
            FrozenFrame(each["name"], {"path": each["filename"], "line": each["line"], "column": 1}, names)
        )
    return frames

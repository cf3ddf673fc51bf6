"""The Python side of a process that gdb holds. No Python runs then, so all is read from outside."""

import asyncio
import contextlib
import json
import os
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from tensordbg.engine import board
from tensordbg.native import memory
from tensordbg.native.mi import GdbError, Json


@dataclass(frozen=True, slots=True)
class PythonThread:
    name: str
    # As py-spy gives them, and only the user's.
    frames: list[Json]


@dataclass(frozen=True, slots=True)
class Script:
    process: int
    # The address of `engine.board`'s text.
    board: int
    # Of `agent.holding`: the descriptor, the signal and the thread.
    pipe: int
    signal: int
    holder: int
    # The folders that `justMyCode` leaves out, and those that never show.
    libraries: list[str]
    debuggers: list[str]

    def posts(self) -> dict[int, object]:
        """By the system's id of each thread. Empty if the process has stopped while writing them."""
        with contextlib.suppress(OSError, ValueError):
            text = memory.read(self.process, self.board, board.SIZE)[:].partition(b"\0")[0]
            return {int(thread): post for thread, post in json.loads(text).items()}
        return {}

    def is_library(self, path: str) -> bool:
        return any(Path(path).is_relative_to(folder) for folder in (*self.libraries, *self.debuggers))

    async def threads(self) -> dict[int, PythonThread]:
        """Those that are in the user's code."""
        spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy") or "py-spy"
        options, pipe = ("--nonblocking", "--json", "--locals", "--full-filenames"), asyncio.subprocess.PIPE
        try:
            dump = await asyncio.create_subprocess_exec(
                spy, "dump", *options, "--pid", str(self.process), stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise GdbError(f"py-spy: {error.strerror}") from None
        printed, complaint = await dump.communicate()
        if dump.returncode:
            raise GdbError(f"py-spy: {complaint.decode(errors='replace').strip()}")
        found = {}
        for thread in json.loads(printed):
            if frames := [each for each in thread["frames"] if self._is_shown(each["filename"])]:
                found[thread["os_thread_id"]] = PythonThread(thread["thread_name"] or "thread", frames)
        return found

    async def is_own_work(self, thread: int) -> bool:
        """Whether this thread runs an op for a check, a summary or the console."""
        posts = self.posts()
        if thread in posts or board.OWN not in posts.values():
            return posts.get(thread) == board.OWN
        # It may be one of a pool, which works for whichever thread is waiting.
        with contextlib.suppress(GdbError):
            return all(posts.get(each) == board.OWN for each in await self.threads())
        return False

    def _is_shown(self, path: str) -> bool:
        return os.path.isabs(path) and not self.is_library(path)

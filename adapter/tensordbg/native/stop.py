"""A native stop that the user sees: its threads, their stacks and their values."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tensordbg.native import stack
from tensordbg.native.libraries import Libraries
from tensordbg.native.mi import GdbError
from tensordbg.native.script import PythonThread, Script
from tensordbg.native.stack import Frame, FrozenFrame, NativeFrame
from tensordbg.native.target import Target, Thread
from tensordbg.native.values import Reader


@dataclass(eq=False)
class Stop:
    """Each call needs the process halted."""

    target: Target
    libraries: Libraries
    is_users: Callable[[str], bool]
    thread: Thread
    # In DAP's terms.
    reason: str
    description: str = ""
    hits: list[int] = field(default_factory=list)
    # Of a crash.
    signal: str = ""
    # Those worth listing, by the system's id. A GPU's has 0.
    threads: dict[int, Thread] = field(default_factory=dict)
    _python: dict[int, PythonThread] = field(default_factory=dict)
    _posts: dict[int, object] = field(default_factory=dict)
    _problem: str = ""
    _native: dict[Thread, list[NativeFrame]] = field(default_factory=dict)
    _readers: dict[NativeFrame, Reader] = field(default_factory=dict)

    async def survey(self, script: Script | None) -> None:
        try:
            self._posts, self._python = (script.posts(), await script.threads()) if script else ({}, {})
        except GdbError as error:
            self._problem = f"Python's frames cannot be read: {error}"
        # It has the printers for strings and containers.
        await self.libraries.read(
            each for each in list(self.libraries.all.values()) if each.name.startswith("libstdc++")
        )
        self.threads = {self.thread.id: self.thread}
        for thread, top in await self.target.threads():
            if python := self._python.get(thread.id):
                self.threads[thread.id] = dataclasses.replace(thread, name=python.name)
            elif not script or self.is_users(top.get("fullname", "")):
                self.threads[thread.id] = thread
        self.thread = self.threads[self.thread.id]

    def caller_of(self, thread: Thread) -> int | None:
        return stack.caller_of(thread, self._python, self._posts)

    async def native_frames(self, thread: Thread) -> list[NativeFrame]:
        if thread not in self._native:
            self._native[thread] = await stack.native_frames(
                self.target, self.libraries, thread, self.is_users
            )
        return self._native[thread]

    async def frames(self, thread: Thread) -> list[Frame]:
        native, caller = await self.native_frames(thread), self.caller_of(thread)
        if caller == thread.id and thread != self.thread and not any(each.is_users for each in native):
            native = []
        if caller is None:
            return [*native, *[FrozenFrame(self._problem)] * bool(self._problem)]
        return [
            *native,
            *stack.frozen_frames(self._python[caller], self._posts.get(caller), caller == thread.id),
        ]

    def reader(self, frame: NativeFrame) -> Reader:
        return self._readers.setdefault(frame, Reader(self.target, frame))

    async def switch(self, block: str, thread: str) -> None:
        """To another thread of the GPU's. Each is one number, or up to three."""
        numbers = [re.findall(r"\d+", each) for each in (block, thread)]
        if not all(1 <= len(each) <= 3 for each in numbers):
            raise GdbError("Give a block or a thread as 3, or as (3,1,0).")
        block, thread = (f"({','.join([*each, '0', '0'][:3])})" for each in numbers)
        wanted = dataclasses.replace(self.thread, place=(block, thread))
        await self.target.select(wanted)
        self.thread = self.threads[wanted.id] = wanted

    async def close(self) -> None:
        for reader in self._readers.values():
            await reader.close()

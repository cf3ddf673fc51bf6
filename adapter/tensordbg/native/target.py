"""The process under gdb: whether it runs, and work for which it has to stand still."""

import asyncio
import contextlib
import os
import re
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from tensordbg.native.mi import Gdb, GdbError, Json

T = TypeVar("T")
CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")
# gdb's own way to interrupt is SIGINT, which would end the script if it came late. This one does nothing.
INTERRUPTION = "SIGURG"
_SETTINGS = (
    "set mi-async on",
    # Reading the symbols of every library makes `import torch` four times as slow.
    "set auto-solib-add off",
    "set debuginfod enabled off",
    "set print thread-events off",
    "set print static-members off",
    "set may-call-functions off",
    "set unwindonsignal on",
    "handle all nostop noprint pass",
    "handle SIGINT nostop noprint pass",
    f"handle {INTERRUPTION} stop print nopass",
)


@dataclass(frozen=True, slots=True)
class Thread:
    # gdb's, and the system's.
    number: str
    id: int
    name: str
    # On a GPU: its block and its thread there, as in `(1,0,0)`.
    place: tuple[str, str] | None = None

    @staticmethod
    def of(listed: Json) -> "Thread":
        found = re.search(r"(?:LWP|process) (\d+)", listed["target-id"])
        return Thread(listed["id"], int(found[1]) if found else 0, listed.get("name", "thread"))


class Target:
    def __init__(
        self, path: str, judge: Callable[[Json], Awaitable[None]], notify: Callable[[str, Json], None]
    ) -> None:
        """`judge` gets each of gdb's stops, with the process held, and may resume it."""
        self.gdb = Gdb(path, self._on_notice)
        self._judge, self._notify = judge, notify
        self.process = 0
        self.is_running = False
        self._lock = asyncio.Lock()
        self._jobs: list[tuple[Callable[[], Awaitable[Any]], asyncio.Future[Any]]] = []
        self._stops: asyncio.Queue[Json] = asyncio.Queue()
        self._own_stop: asyncio.Future[Json] | None = None
        self._threads: dict[str, Thread] = {}

    async def start(self, stops_at_crashes: bool, source_map: dict[str, str]) -> None:
        await self.gdb.start()
        self._serving = asyncio.create_task(self._serve())
        await self.gdb.ask("-enable-pretty-printing")
        settings = [*_SETTINGS, *[f"handle {' '.join(CRASHES)} stop print pass"] * stops_at_crashes]
        settings += [
            f"set substitute-path {_word(built)} {_word(here)}" for built, here in source_map.items()
        ]
        for setting in settings:
            # Not every gdb has each of them.
            with contextlib.suppress(GdbError):
                await self.gdb.console(setting)

    async def halted(self, work: Callable[[], Awaitable[T]]) -> T:
        """Alone with gdb. If the process has to be stopped for this, `judge` then gets that stop."""
        async with self._lock:
            if not self.is_running:
                return await work()
            done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            self._jobs.append((work, done))
            self.interrupt()
        return await asyncio.shield(done)

    def interrupt(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.process:
                os.kill(self.process, signal.Signals[INTERRUPTION])

    async def resume(self, command: str, *words: object) -> None:
        await self.gdb.ask(command, *words)
        self.is_running = True

    async def until_stop(self, command: str, *words: object) -> "asyncio.Future[Json]":
        """Resumes for a stop that `judge` is not to get."""
        stop = self._own_stop = asyncio.get_running_loop().create_future()
        try:
            await self.gdb.ask(command, *words)
        except GdbError:
            self._own_stop = None
            raise
        return stop

    def judge_later(self, stop: Json) -> None:
        """One from `until_stop`. Until then, the process counts as running."""
        self.is_running = True
        self._stops.put_nowait(stop)

    async def threads(self) -> list[tuple[Thread, Json]]:
        """Each with its top frame."""
        return [
            (Thread.of(each), each.get("frame", {}))
            for each in (await self.gdb.ask("-thread-info"))["threads"]
        ]

    async def thread_of(self, stop: Json) -> Thread:
        if focus := stop.get("CudaFocus"):
            return Thread("", 0, "GPU", (focus["blockIdx"], focus["threadIdx"]))
        if (number := stop["thread-id"]) not in self._threads:
            self._threads[number] = Thread.of((await self.gdb.ask("-thread-info", number))["threads"][0])
        return self._threads[number]

    async def select(self, thread: Thread, level: int = 0) -> None:
        if thread.place:
            await self.gdb.ask("-cuda-focus-switch", "block {} thread {}".format(*thread.place))
        else:
            await self.gdb.ask("-thread-select", thread.number)
        await self.gdb.ask("-stack-select-frame", level)

    def _on_notice(self, name: str, facts: Json) -> None:
        if name == "thread-group-started":
            self.process = int(facts["pid"])
        elif name in ("stopped", "exit"):
            own, self._own_stop = self._own_stop, None
            if own:
                own.set_result(facts)
            if name == "exit":
                self._stops.put_nowait({"reason": "gdb-exited"})
            elif not own or facts.get("reason", "").startswith("exited"):
                self._stops.put_nowait(facts)
        self._notify(name, facts)

    async def _serve(self) -> None:
        while True:
            stop = await self._stops.get()
            async with self._lock:
                self.is_running = False
                while self._jobs:
                    work, done = self._jobs.pop(0)
                    try:
                        done.set_result(await work())
                    except Exception as error:
                        done.set_exception(error)
                await self._judge(stop)
            if stop.get("reason") == "gdb-exited":
                return


def _word(text: str) -> str:
    return re.sub(r"""([\s'"\\])""", r"\\\1", text)

"""A session's gdb: starting and ending it, and catching up with Python after a native stop."""

import asyncio
import contextlib
import functools
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any

from tensordbg.dap.native.shown import Shown
from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Session
from tensordbg.dap.wire import Json
from tensordbg.native import mi
from tensordbg.native.breakpoints import CUDA_SUFFIXES, NativeBreakpoint
from tensordbg.native.debugger import Debugger, Options
from tensordbg.native.mi import GdbError
from tensordbg.native.program import Program
from tensordbg.native.script import Script
from tensordbg.native.stop import Stop


class Link:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.debugger: Debugger | None = None
        self.program: Program | None = None
        self.shown = Shown(session)
        # From a native stop until Python runs again, and so also during a native step.
        self.frozen = asyncio.Event()
        # For debugpy, once Python runs again; and from debugpy, for the editor.
        self.deferred: list[Callable[[], Awaitable[object]]] = []
        self.held_events: list[Callable[[], None]] = []
        # A step into a kernel is under way, which needs gdb. It may be from a node, which stays stopped.
        self.is_entering = self.is_at_node = False
        self.last_motion = ""
        self._points: dict[str, list[NativeBreakpoint]] = {}
        self._shows_nodes = self._is_landing = False
        self._changing, self._catching_up = asyncio.Lock(), asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def points(self) -> list[NativeBreakpoint]:
        return [point for group in self._points.values() for point in group]

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def set_breakpoints(self, path: str, given: list[Json]) -> list[Json]:
        """Those of a file, or with no path those of functions."""
        known = list(self._points.get(path, []))
        points = self._points[path] = []
        for each in given:
            point = NativeBreakpoint(
                id=self._session.new_id(),
                path=path,
                line=each["line"] if path else 0,
                function="" if path else each["name"],
                test=each.get("condition") or "",
                hit_condition=each.get("hitCondition") or "",
                log_message=each.get("logMessage") or "",
            )
            # One that has not changed keeps its count of hits.
            points.append(known.pop(known.index(point)) if point in known else point)
        await self.update()
        return [point.status for point in points]

    async def update(self) -> str:
        """Starts, changes or ends gdb, as the breakpoints need. Returns why it cannot."""
        async with self._changing:
            before = [(point, point.status) for point in self.points]
            try:
                await self._update()
                problem = ""
            except (GdbError, Refusal) as error:
                problem = str(error)
                for point in self.points:
                    point.refuse(problem)
            self.breakpoints_changed([point for point, status in before if status and status != point.status])
            return problem

    async def load_program(self, path: str, launch: Json) -> None:
        self.program = Program(
            lambda text: self._session.editor.event("output", {"category": "stdout", "output": text})
        )
        debugger = await self._start(self._options(), None)
        folder = launch.get("cwd") or os.path.dirname(path)
        await self.program.load(debugger.gdb, path, launch.get("args") or [], folder, launch.get("env") or {})
        debugger.libraries.add_program(path)

    async def close(self) -> None:
        debugger, self.debugger = self.debugger, None
        if debugger:
            await debugger.close()
            self.went_on(False, 0)

    async def _update(self) -> None:
        is_needed = self._is_needed()
        debugger = None if self.program or self.frozen.is_set() else self.debugger
        if debugger and (not is_needed or (self._has_cuda() and self._options().gdb != debugger.options.gdb)):
            await self.close()
            self._shows_nodes = False
            await self._session.agent("gdb_has_left")
        if debugger := self.debugger:
            await debugger.target.halted(lambda: self._set(debugger))
        elif is_needed:
            await self._attach()

    async def _attach(self) -> None:
        if sys.platform != "linux":
            raise GdbError("Native debugging needs Linux.")
        if not self._session.has_agent or "recording" in self._session.launch:
            raise GdbError("Native debugging needs a script that is running, on Python 3.11 or newer.")
        if not self._session.is_here:
            raise GdbError(
                "Native debugging needs the script to be on the editor's machine, as with Remote SSH."
            )
        options = self._options()
        debugger = await self._start(
            options, Script(**await self._session.agent("allow_gdb", adapter=os.getpid()))
        )

        async def set_and_go_on() -> None:
            await self._set(debugger)
            await debugger.go_on()

        await debugger.target.halted(set_and_go_on)
        if debugger.holding and not debugger.holding.can_lock:
            self.spawn(self._catch_up([lambda: self._session.agent("take_signal")], False, 0))

    async def _start(self, options: Options, script: Script | None) -> Debugger:
        debugger = Debugger(options, self, script)
        try:
            await debugger.start()
        except GdbError:
            await debugger.close()
            raise
        self.debugger = debugger
        return debugger

    async def _set(self, debugger: Debugger) -> None:
        await debugger.breakpoints.set(self.points)

    def _is_needed(self) -> bool:
        return bool(self.points or self.is_entering or self._session.launch.get("nativeCrashes"))

    def _has_cuda(self) -> bool:
        return any(point.path.endswith(CUDA_SUFFIXES) for point in self.points)

    def _options(self) -> Options:
        launch = self._session.launch
        gdb, source_map = launch.get("gdb"), launch.get("sourceFileMap") or {}
        if not isinstance(source_map, dict) or not all(
            isinstance(each, str) for each in (gdb or "", *source_map.values())
        ):
            raise GdbError('"gdb" has to be a path, and "sourceFileMap" has to map folders to folders.')
        if not isinstance(launch.get("nativeCrashes", True), bool):
            raise GdbError('"nativeCrashes" has to be true or false.')
        path = mi.locate(gdb, self._has_cuda())
        return Options(path, launch.get("nativeCrashes", True), launch.get("justMyCode", True), source_map)

    # What a `Debugger` tells its front.

    def say(self, text: str) -> None:
        self._session.say(text)

    def log(self, text: str) -> None:
        self._session.editor.event("output", {"category": "stdout", "output": f"{text}\n"})

    @contextlib.contextmanager
    def show_work(self, title: str) -> Iterator[None]:
        session, task = self._session, {"progressId": f"gdb {self._session.new_id()}"}
        tell = session.editor.event if session.shows_progress else lambda event, body: None
        tell("progressStart", task | {"title": title})
        try:
            yield
        finally:
            tell("progressEnd", task)

    def breakpoints_changed(self, points: Sequence[NativeBreakpoint]) -> None:
        for point in points:
            self._session.editor.event("breakpoint", {"reason": "changed", "breakpoint": point.status})

    def stopped(self, stop: Stop) -> None:
        self.frozen.set()
        self.shown.announce(stop)

    def wants_hold(self) -> bool:
        is_wanted = any(point.status.get("verified") for point in self.points) or (
            self.is_entering and not self.is_at_node
        )
        if is_wanted != self._shows_nodes:
            self._shows_nodes = is_wanted
            self.deferred.append(lambda: self._session.agent("show_nodes", is_on=is_wanted))
        # A step out that a breakpoint has cut short has to be called off.
        return bool(self.deferred) or (self._is_landing and self.frozen.is_set())

    def went_on(self, is_held: bool, landing: int) -> None:
        if was_frozen := self.frozen.is_set():
            self.frozen.clear()
            self.shown.withdraw()
            self._is_landing = bool(landing)
        while self.held_events:
            self.held_events.pop(0)()
        if is_held or self.deferred or was_frozen:
            deferred, self.deferred = self.deferred, []
            self.spawn(self._catch_up(deferred, is_held, landing))

    async def _catch_up(
        self, deferred: list[Callable[[], Awaitable[object]]], is_held: bool, landing: int
    ) -> None:
        async with self._catching_up:
            release = functools.partial(self._session.agent, "release", landing=landing)
            deferred += [release] * is_held
            for work in deferred:
                with contextlib.suppress(Refusal):
                    await work()
        if self.debugger and not (self._is_needed() or self.program):
            await self.update()

    def ended(self, exit_code: int | None) -> None:
        debugger, self.debugger = self.debugger, None
        if not debugger:
            return
        self.spawn(debugger.gdb.close())
        if self.program:
            self.program.read_output()
            self._session.editor.event("exited", {"exitCode": 1 if exit_code is None else exit_code})
            self._session.editor.event("terminated")
        elif exit_code is None:
            self.say("gdb has exited. The script goes on, without its native breakpoints.")
            for point in self.points:
                point.refuse("gdb has exited. Set a native breakpoint to start it again.")
            self.breakpoints_changed(self.points)
            self._points.clear()
            self._shows_nodes = False
            self.deferred.append(lambda: self._session.agent("gdb_has_left"))
        if self.frozen.is_set() and exit_code is None:
            self.shown.say_continued()
        self.went_on(False, 0)

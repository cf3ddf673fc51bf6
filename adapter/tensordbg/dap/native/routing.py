"""Which requests are gdb's, and what becomes of the others while a native stop has debugpy frozen."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from tensordbg.dap.motion import MOTIONS
from tensordbg.dap.native import entering, stops
from tensordbg.dap.native.kinds import PREFIX, is_source
from tensordbg.dap.native.link import Link
from tensordbg.dap.native.shown import THREADS
from tensordbg.dap.peer import Refusal
from tensordbg.dap.session import Session
from tensordbg.dap.stack import NATIVE_TARGETS
from tensordbg.dap.wire import Json
from tensordbg.native.mi import GdbError
from tensordbg.native.stack import NativeFrame

Python = Callable[[str, Json], Awaitable[Json]]
_SETTINGS = {"setBreakpoints", "setFunctionBreakpoints", "setDataBreakpoints", "setExceptionBreakpoints"}
# Their effect is over by the time of a native stop, though debugpy's answer may still be on its way.
_STARTS = {*MOTIONS, "launch", "configurationDone"}
_EMPTY: dict[str, Json] = {
    "completions": {"targets": []},
    "stepInTargets": {"targets": []},
    "inlineValues": {"values": []},
    "nodeSpan": {"span": None},
    "modules": {"modules": []},
    "cancel": {},
    "dataBreakpointInfo": {
        "dataId": None,
        "description": "For native data, type -exec watch in the Debug Console.",
    },
    "graphView": {"problem": stops.NO_PYTHON},
}


class Routes:
    def __init__(self, session: Session, python: Python) -> None:
        self._session, self._python = session, python
        self.link = Link(session)
        self._is_configured = asyncio.Event()

    async def handle(self, command: str, arguments: Json) -> Json:
        try:
            return await self._handle(command, arguments)
        except GdbError as error:
            raise Refusal(str(error)) from None

    async def launch_program(self, path: str, arguments: Json) -> Json:
        self._session.launch = arguments
        try:
            await self.link.load_program(path, arguments)
        except GdbError as error:
            raise Refusal(str(error)) from None
        self._session.editor.event("initialized")
        await self._is_configured.wait()
        return {}

    async def _handle(self, command: str, arguments: Json) -> Json:
        link, debugger = self.link, self.link.debugger
        if command == "setBreakpoints" and is_source(path := arguments["source"].get("path") or ""):
            return {"breakpoints": await link.set_breakpoints(path, arguments.get("breakpoints") or [])}
        if command == "setFunctionBreakpoints":
            return await self._set_functions(arguments["breakpoints"])
        if (
            command == "evaluate"
            and arguments["expression"].startswith("-exec ")
            and arguments.get("context") == "repl"
        ):
            return await self._execute(arguments)
        if command == "source" and (text := link.shown.sources.get(arguments.get("sourceReference", 0))):
            return {"content": text, "mimeType": "text/plain"}
        if command in ("disconnect", "terminate"):
            await link.close()
            if link.program:
                self._session.follow_ups += [("terminated", {})] * (command == "terminate")
                return {}
        elif command == "configurationDone":
            if link.program and debugger:
                self._is_configured.set()
                await debugger.target.resume(
                    "-exec-run", *["--start"] * bool(self._session.launch.get("stopOnEntry"))
                )
                return {}
            if self._session.launch.get("nativeCrashes") and (problem := await link.update()):
                self._session.say(f'"nativeCrashes" is off. {problem}')
        if link.program or link.frozen.is_set():
            return await self._without_python(command, arguments)
        if command != "pause" and arguments.get("threadId", 0) >= THREADS:
            raise Refusal("That thread is from an earlier stop.")
        if command == "stepIn" and arguments.get("targetId") in NATIVE_TARGETS:
            return await self._unless_frozen(
                command, arguments, entering.step_in(link, self._session, arguments)
            )
        return await self._unless_frozen(command, arguments, self._python(command, arguments))

    async def _unless_frozen(self, command: str, arguments: Json, work: Awaitable[Json]) -> Json:
        answer, frozen = asyncio.ensure_future(work), asyncio.ensure_future(self.link.frozen.wait())
        await asyncio.wait([answer, frozen], return_when=asyncio.FIRST_COMPLETED)
        frozen.cancel()
        if answer.done():
            return answer.result()
        if command in _SETTINGS:
            return self._defer(command, arguments, lambda: answer)
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        if command in _STARTS:
            return {}
        if command == "threads":
            return {"threads": self.link.shown.threads}
        raise Refusal(stops.NO_PYTHON)

    async def _without_python(self, command: str, arguments: Json) -> Json:
        link, debugger = self.link, self.link.debugger
        if command in _SETTINGS:
            if link.program:
                why = {"verified": False, "message": "The program is not a Python script."}
                return {"breakpoints": [why for _ in arguments.get("breakpoints") or []]}
            return self._defer(command, arguments, lambda: self._python(command, arguments))
        if command == "breakpointLocations":
            return await self._python(command, arguments)
        if command == "threads":
            return {"threads": link.shown.threads or [{"id": 1, "name": "program"}]}
        if command == "tensorView" and arguments["action"] == "close":
            link.shown.viewers.close(arguments["panel"])
            link.deferred += [lambda: self._python(command, arguments)] * (not link.program)
            return {}
        if command == "pause" and debugger:
            debugger.pause()
            return {}
        if command in _EMPTY:
            return _EMPTY[command]
        if command not in stops.HANDLERS:
            raise Refusal(stops.NO_PYTHON)
        if not (debugger and debugger.stop):
            raise Refusal("The program is running.")

        async def answer() -> Json:
            if not debugger.stop:
                raise Refusal("The program is running.")
            return await stops.HANDLERS[command](link, debugger.stop, arguments)

        return await debugger.target.halted(answer)

    def _defer(self, command: str, arguments: Json, ask: Callable[[], Awaitable[Json]]) -> Json:
        """The editor gets ids now, which then stand for those that debugpy gives."""
        session = self._session
        numbers = [session.new_id() for _ in arguments.get("breakpoints") or []]

        async def catch_up() -> None:
            for number, status in zip(numbers, (await ask()).get("breakpoints", []), strict=False):
                session.aliases[status.get("id", number)] = number
                session.editor.event(
                    "breakpoint", {"reason": "changed", "breakpoint": status | {"id": number}}
                )

        self.link.deferred.append(catch_up)
        waiting = {
            "verified": False,
            "reason": "pending",
            "message": "It takes effect when Python runs again.",
        }
        return (
            {"breakpoints": [waiting | {"id": number} for number in numbers]}
            if command != "setExceptionBreakpoints"
            else {}
        )

    async def _set_functions(self, points: list[Json]) -> Json:
        link, command = self.link, "setFunctionBreakpoints"
        are_native = [bool(link.program) or each["name"].startswith(PREFIX) for each in points]
        ours = [
            each | {"name": each["name"].removeprefix(PREFIX).strip()}
            for each, is_native in zip(points, are_native, strict=True)
            if is_native
        ]
        rest = {
            "breakpoints": [each for each, is_native in zip(points, are_native, strict=True) if not is_native]
        }
        is_frozen = link.program or link.frozen.is_set()
        theirs = await (
            self._without_python(command, rest)
            if is_frozen
            else self._unless_frozen(command, rest, self._python(command, rest))
        )
        statuses = {True: iter(await link.set_breakpoints("", ours)), False: iter(theirs["breakpoints"])}
        return {"breakpoints": [next(statuses[is_native]) for is_native in are_native]}

    async def _execute(self, arguments: Json) -> Json:
        link, debugger = self.link, self.link.debugger
        if not debugger:
            raise Refusal("No gdb is running. It starts with the first native breakpoint.")

        async def execute() -> str:
            with contextlib.suppress(Refusal):
                if debugger.stop and isinstance(
                    frame := link.shown.frame(arguments.get("frameId", 0)), NativeFrame
                ):
                    await debugger.target.select(frame.thread, frame.level)
            was_stopped = debugger.stop is not None
            printed = await debugger.execute(arguments["expression"].removeprefix("-exec "))
            if was_stopped and not debugger.stop:
                link.shown.say_continued()
            return printed

        return {"result": (await debugger.target.halted(execute)).rstrip("\n"), "variablesReference": 0}

"""One gdb on one process: which of its stops the user sees, and how it goes on from each."""

import asyncio
import contextlib
import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from tensordbg.engine.breakpoints import LOG_FIELD
from tensordbg.native import memory, stack, stepping
from tensordbg.native.breakpoints import Breakpoints, NativeBreakpoint
from tensordbg.native.holding import Holding
from tensordbg.native.kernels import Entries
from tensordbg.native.libraries import Libraries
from tensordbg.native.mi import GdbError, Json
from tensordbg.native.script import Script
from tensordbg.native.stack import NativeFrame
from tensordbg.native.stepping import Step
from tensordbg.native.stop import Stop
from tensordbg.native.target import CRASHES, INTERRUPTION, Target, Thread
from tensordbg.native.values import Reader

_SECONDS_TO_DETACH = 3
# The sources of compilers, toolkits and frameworks.
_HEADERS = re.compile(
    r"/usr/(include|lib)/|/include/c\+\+/|/sysroot/|/targets/[\w-]+/include/|/(site|dist)-packages/"
    r"|/include/(ATen|c10|torch|pybind11|eigen3|python3[\w.]*)/"
)

# These would wait for more lines, on the pipe by which gdb gets its commands.
_READS_LINES = re.compile(
    r"\s*((py(thon)?|pi|python-interactive|guile|compile( code)?|shell|!)\s*$"
    r"|(commands?|define|document|if|while)\b)"
)


class Front(Protocol):
    def say(self, text: str) -> None: ...

    def log(self, text: str) -> None: ...

    def show_work(self, title: str) -> AbstractContextManager[None]: ...

    def breakpoints_changed(self, points: Sequence[NativeBreakpoint]) -> None: ...

    def stopped(self, stop: Stop) -> None: ...

    def wants_hold(self) -> bool:
        """Whether the agent has to hear of something before the script goes on."""

    def went_on(self, is_held: bool, landing: int) -> None:
        """Python runs again. The agent is to release any held threads, and to stop the landing one."""

    def ended(self, exit_code: int | None) -> None:
        """The process, or with None only gdb."""


@dataclass(frozen=True, slots=True)
class Options:
    gdb: str
    stops_at_crashes: bool
    just_my_code: bool
    source_map: dict[str, str]


class Debugger:
    def __init__(self, options: Options, front: Front, script: Script | None) -> None:
        """With no script, it is for a native executable."""
        self.options, self.script, self._front = options, script, front
        self.target = Target(options.gdb, self._judge, self._on_notice)
        self.gdb = self.target.gdb
        self.libraries = Libraries(self.target, front.show_work)
        self.breakpoints = Breakpoints(self.gdb, self.libraries)
        self.entries = Entries(self.target, self.libraries, self._is_users)
        self.holding = Holding(self.target, script, self._frames_of) if script else None
        self.stop: Stop | None = None
        self.step: Step | None = None
        # While a step is under way, gdb's breakpoint for each `catch`. A step would not notice a throw.
        self._catching = ""
        self._wants_pause = self._is_closing = False

    async def start(self) -> None:
        """The process then stands still until `go_on`, or has yet to be loaded."""
        await self.target.start(self.options.stops_at_crashes, self.options.source_map)
        if self.script:
            try:
                await (await self.target.until_stop("-target-attach", self.script.process))
            except GdbError as error:
                raise GdbError(f"gdb may not attach to the script. {' '.join(str(error).split())}") from None
            self.libraries.add_program(os.readlink(f"/proc/{self.script.process}/exe"))
            await self.libraries.take_new()
        if self.holding:
            await self.holding.prepare()
        await self.gdb.ask("-catch-load", ".")

    async def close(self) -> None:
        async def detach() -> None:
            self._is_closing = True
            if self.script:
                await self.gdb.ask("-target-detach")

        with contextlib.suppress(GdbError, TimeoutError):
            await asyncio.wait_for(self.target.halted(detach), _SECONDS_TO_DETACH)
        await self.gdb.close()
        if self.script and not self._is_closing:
            memory.recover(self.script.process)

    def pause(self) -> None:
        self._wants_pause = True
        self.target.interrupt()

    # These need the process halted.

    async def go_on(self, caller: int = 0, lands: bool = False) -> None:
        """The caller is the Python thread that is in native code. It may be to stop when that returns."""
        caller = caller or (self.stop and self.stop.caller_of(self.stop.thread)) or 0
        await self._leave_stop()
        await self._end_step()
        landing = caller * lands
        is_held = self._front.wants_hold() or bool(landing)
        if self.holding and is_held:
            await self.holding.begin(caller)
        await self.target.resume("-exec-continue")
        self._front.went_on(is_held and self.script is not None, landing)

    async def begin_step(self, motion: str, thread: Thread, lands: bool) -> None:
        """`lands` is whether Python is to stop if the step leaves native code."""
        assert self.stop
        frames, landing = await self.stop.native_frames(thread), self.stop.caller_of(thread) or 0
        self.step = Step(motion, thread, frames[0], len(frames), landing * lands)  # type: ignore[arg-type]
        await self._leave_stop()
        with contextlib.suppress(GdbError):
            added = await self.gdb.ask("-break-insert", "-p", thread.number, "__cxa_begin_catch")
            self._catching = added["bkpt"]["number"]
        await self._take_step(self.step, frames, has_ended_line=False)

    async def execute(self, command: str) -> str:
        """Anything in gdb's own language."""
        if _READS_LINES.match(command):
            raise GdbError("That command reads further lines, and -exec takes only one.")
        command = re.sub(r"^\s*(shell\b|!)", "shell exec </dev/null;", command)
        await self.gdb.console("set may-call-functions on")
        try:
            reply = await self.gdb.ask("-interpreter-exec", "console", command)
        finally:
            with contextlib.suppress(GdbError):
                await self.gdb.console("set may-call-functions off")
        self._front.breakpoints_changed(self.breakpoints.take_deleted())
        if reply["state"] == "running":
            self.target.is_running, self.stop = True, None
            self._front.went_on(False, 0)
        return str(reply["printed"])

    def _is_users(self, path: str) -> bool:
        return os.path.isfile(path) and not (
            self.options.just_my_code and _HEADERS.search(os.path.normpath(path))
        )

    def _on_notice(self, name: str, facts: Json) -> None:
        for listener in (self.libraries, self.breakpoints, self.entries):
            listener.on_notice(name, facts)

    async def _frames_of(self, thread: Thread) -> list[NativeFrame]:
        return await stack.native_frames(self.target, self.libraries, thread, self._is_users)

    async def _end_step(self) -> None:
        catching, self._catching, self.step = self._catching, "", None
        if catching:
            await self.gdb.ask("-break-delete", catching)

    async def _leave_stop(self) -> None:
        stop, self.stop = self.stop, None
        if stop:
            await stop.close()

    async def _judge(self, event: Json) -> None:
        reason = event.get("reason", "")
        if self._is_closing:
            return
        if reason == "gdb-exited" or reason.startswith("exited"):
            return self._end(event)
        try:
            self._front.breakpoints_changed(
                await self.breakpoints.resolve_in(await self.libraries.take_new())
            )
            await self._weigh(event, reason)
        except Exception as error:
            # The script must not be left standing. If gdb has gone, that is the next event.
            if not self.gdb.has_exited:
                self._front.say(f"Native debugging could not follow a stop, and the script goes on: {error}")
                with contextlib.suppress(GdbError):
                    await self.go_on()

    def _end(self, event: Json) -> None:
        self._is_closing, self.stop, self.step = True, None, None
        if event["reason"] != "gdb-exited":
            return self._front.ended(1 if "signal-name" in event else int(event.get("exit-code", "0"), 8))
        if self.script and self.target.process:
            memory.recover(self.target.process)
        return self._front.ended(None)

    async def _weigh(self, event: Json, reason: str) -> None:
        signal, is_pause = event.get("signal-name", ""), self._wants_pause
        is_ours = reason == "solib-event" or signal == INTERRUPTION or event.get("bkptno") == self._catching
        thread = await self.target.thread_of(event)
        if self.holding and event.get("bkptno") in self.holding.returns:
            is_ours = True
            await self.holding.at_return(thread)
            if self.target.is_running:
                return None
        if is_ours and is_pause:
            return await self._show(self.step.thread if self.step else thread, "pause")
        if signal in CRASHES or signal.startswith("CUDA_EXCEPTION"):
            return await self._show(thread, "exception", event.get("signal-meaning") or signal, signal=signal)
        if reason == "breakpoint-hit" and not is_ours:
            if await self._stops_at_hit(thread, event):
                return None
        elif "watchpoint" in reason:
            old, new = (event.get("value", {}).get(each, "?") for each in ("old", "new"))
            return await self._show(thread, "data breakpoint", f"Paused at a watchpoint: from {old} to {new}")
        elif not (is_ours or self.step):
            return await self._show(thread, "step")
        if not self.step:
            return await self.go_on(thread.id * (reason == "solib-event"))
        frames = await self._frames_of(self.step.thread)
        return await self._take_step(self.step, frames, reason == "end-stepping-range")

    async def _stops_at_hit(self, thread: Thread, event: Json) -> bool:
        number, point = event["bkptno"], self.breakpoints.by_number.get(event["bkptno"])
        if self.script and await self.script.is_own_work(thread.id):
            return False
        if number in self.entries.numbers:
            if await self.entries.follow(number, event["frame"].get("fullname", "")):
                return False
            await self._show(thread, "step")
        elif point is None:
            # One from `-exec break`, or else one that has just been removed.
            if "bkpt" not in str(await self.gdb.ask("-break-info", number)) and event.get("disp") != "del":
                return False
            await self._show(thread, "breakpoint")
        elif not point.count_hit():
            return False
        elif point.log_message:
            await self._log(thread, point.log_message, event["frame"])
            return False
        else:
            if failure := re.search(
                r"Error in testing (?:the )?(?:breakpoint )?condition.*\n(.*)", event["printed"]
            ):
                self._front.say(f"The condition {point.test!r} has failed, so it stops: {failure[1]}")
            await self._show(
                thread, "function breakpoint" if point.function else "breakpoint", hits=[point.id]
            )
        return True

    async def _log(self, thread: Thread, message: str, top: Json) -> None:
        frame = NativeFrame(thread, 0, "", "", top.get("fullname", ""), int(top.get("line", 0)), True)
        reader, texts = Reader(self.target, frame), {}
        for expression, _ in LOG_FIELD.findall(message):
            try:
                texts[expression] = (await reader.evaluate(expression)).text
            except GdbError as error:
                texts[expression] = f"<{error}>"
        await reader.close()
        self._front.log(LOG_FIELD.sub(lambda field: texts[field[1]], message))

    async def _take_step(self, step: Step, frames: list[NativeFrame], has_ended_line: bool) -> None:
        command, level = step.next(frames, has_ended_line)
        if command == stepping.ARRIVED:
            return await self._show(step.thread, "step")
        if command == stepping.LEFT:
            return await self.go_on(step.landing, lands=True)
        await self.target.select(step.thread, level)
        return await self.target.resume(command)

    async def _show(
        self, thread: Thread, reason: str, description: str = "", hits: Sequence[int] = (), signal: str = ""
    ) -> None:
        self._wants_pause = False
        await self._end_step()
        await self.entries.clear()
        stop = Stop(
            self.target, self.libraries, self._is_users, thread, reason, description, list(hits), signal
        )
        await stop.survey(self.script)
        top = (await stop.native_frames(stop.thread))[0]
        if not (top.path or description):
            stop.description = f"Paused in {top.library or top.name}, which has no source"
        self.stop = stop
        self._front.stopped(stop)

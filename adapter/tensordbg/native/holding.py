"""The adapter's half of `agent.holding`: letting the agent set its traps before the script goes on."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from tensordbg.native.mi import GdbError
from tensordbg.native.script import Script
from tensordbg.native.stack import NativeFrame
from tensordbg.native.target import INTERRUPTION, Target, Thread

# A thread that waits for the interpreter's lock asks for it after 5 ms.
_SECONDS_TO_ASK, _MOST_SECONDS = 0.012, 2


class Holding:
    """If gdb fails at any of this, the script is only held a moment late."""

    def __init__(
        self, target: Target, script: Script, frames_of: Callable[[Thread], Awaitable[list[NativeFrame]]]
    ) -> None:
        self._target, self._script, self._frames_of = target, script, frames_of
        # gdb's breakpoints at which a kernel that has the interpreter's lock returns.
        self.returns: set[str] = set()
        # Whether gdb can run one thread alone.
        self.can_lock = False

    async def prepare(self) -> None:
        with contextlib.suppress(GdbError):
            await self._target.gdb.console("set scheduler-locking on")
            await self._target.gdb.console("set scheduler-locking off")
            self.can_lock = True

    async def begin(self, caller: int) -> None:
        """The caller is the Python thread that is in native code."""
        target, script = self._target, self._script
        with contextlib.suppress(GdbError, OSError, KeyError):
            is_signalled = self._is_signalled(caller)
            Path(f"/proc/{script.process}/fd/{script.pipe}").write_bytes(b"s" if is_signalled else b"!")
            threads = await self._threads()
            if not is_signalled and (await self._run_alone(threads[script.holder]) or not caller):
                return
            level = len(await self._frames_of(threads[caller]))
            [frame] = (await target.gdb.ask("-stack-list-frames", level, level))["stack"]
            added = await target.gdb.ask(
                "-break-insert", "-t", "-p", threads[caller].number, f"*{frame['addr']}"
            )
            self.returns.add(added["bkpt"]["number"])

    async def at_return(self, caller: Thread) -> None:
        """Any other thread that ran now might get the lock first, and hand it back to the caller."""
        with contextlib.suppress(GdbError, OSError, KeyError):
            if self._is_signalled(caller.id):
                await self._target.select(caller)
                await self._target.gdb.console(f"queue-signal SIG{self._script.signal}")
                return
            holder = (await self._threads())[self._script.holder]
            for thread in (holder, caller, holder):
                if self._target.is_running or await self._run_alone(thread):
                    return

    def _is_signalled(self, caller: int) -> bool:
        if self.can_lock or caller != self._script.process:
            return False
        # With no handler yet, the signal would end the script.
        caught = Path(f"/proc/{self._script.process}/status").read_text().partition("SigCgt:")[2].split()[0]
        return bool(int(caught, 16) >> (self._script.signal - 1) & 1)

    async def _threads(self) -> dict[int, Thread]:
        return {each.id: each for each, _ in await self._target.threads()}

    async def _run_alone(self, thread: Thread) -> bool:
        """Until it sleeps. Whether it is the agent's, and is back at its pipe."""
        target, task = self._target, Path(f"/proc/{self._script.process}/task/{thread.id}")
        deadline, naps, is_done = time.monotonic() + _MOST_SECONDS, 0, False
        await target.select(thread)
        await target.gdb.console("set scheduler-locking on")
        stop = await target.until_stop("-exec-continue")
        try:
            while naps < 2 and not is_done and time.monotonic() < deadline:
                await asyncio.sleep(_SECONDS_TO_ASK if naps else 0.001)
                if stop.done():
                    if thread.id != self._script.holder and stop.result().get("signal-name") != INTERRUPTION:
                        break
                    stop = await target.until_stop("-exec-continue")
                elif (task / "stat").read_text().rpartition(") ")[2][0] == "S":
                    naps += 1
                    arguments = (task / "syscall").read_text().split()[1:]
                    is_done = thread.id == self._script.holder and arguments[:1] == [hex(self._script.pipe)]
        finally:
            if not stop.done():
                target.interrupt()
            if (await stop).get("reason") == "breakpoint-hit" and thread.id != self._script.holder:
                target.judge_later(stop.result())
            await target.gdb.console("set scheduler-locking off")
        return is_done

"""gdb's machine interface: one command at a time, and the notices that come between."""

import asyncio
import contextlib
import itertools
import os
import re
import shutil
import signal
from collections.abc import Callable
from typing import Any

from pygdbmi.gdbmiparser import parse_response

Json = dict[str, Any]
_LONGEST_LINE = 1 << 28
_SECONDS_TO_EXIT = 3


class GdbError(Exception):
    """The message is for the user."""


def locate(given: str | None, has_cuda: bool) -> str:
    cuda = has_cuda and (shutil.which("cuda-gdb") or shutil.which("/usr/local/cuda/bin/cuda-gdb"))
    if found := shutil.which(given) if given else cuda or shutil.which("gdb"):
        return found
    if given:
        raise GdbError(f'There is no program {given} ("gdb").')
    raise GdbError('gdb is not installed. Install it, or give its path as "gdb" in launch.json.')


def quoted(word: object) -> str:
    text = str(word)
    if re.fullmatch(r"[-\w*.]+", text, re.ASCII):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


class Gdb:
    def __init__(self, path: str, notify: Callable[[str, Json], None]) -> None:
        """The last notice is "exit"."""
        self.path, self._notify = path, notify
        self._tokens = itertools.count(1)
        self._one_command = asyncio.Lock()
        self._reply: tuple[int, asyncio.Future[Json]] | None = None
        self._printed: list[str] = []
        self.has_exited = False

    async def start(self) -> None:
        pipe, options = asyncio.subprocess.PIPE, ("--interpreter=mi3", "--quiet", "--nx")
        try:
            self._process = await asyncio.create_subprocess_exec(
                self.path,
                *options,
                stdin=pipe,
                stdout=pipe,
                stderr=asyncio.subprocess.STDOUT,
                limit=_LONGEST_LINE,
                start_new_session=True,
            )
        except OSError as error:
            raise GdbError(f"Cannot start {self.path}: {error.strerror}.") from None
        self._reading = asyncio.create_task(self._read())

    async def ask(self, command: str, *words: object) -> Json:
        """The reply has what the command has printed, under "printed"."""
        async with self._one_command:
            if self.has_exited:
                raise GdbError("gdb has exited.")
            token, reply = self._reply = (next(self._tokens), asyncio.Future[Json]())
            assert self._process.stdin
            self._printed.clear()
            self._process.stdin.write(
                f"{token}{' '.join([command, *map(quoted, words)])}\n".encode(errors="surrogateescape")
            )
            return await reply

    async def console(self, command: str) -> str:
        return str((await self.ask("-interpreter-exec", "console", command))["printed"])

    async def value(self, expression: str) -> str:
        return str((await self.ask("-data-evaluate-expression", expression))["value"])

    async def number(self, expression: str) -> int:
        return int(await self.value(f"(long long) ({expression})"), 0)

    async def close(self) -> None:
        """At the end of its input, gdb takes its breakpoints out and detaches."""
        assert self._process.stdin
        self._process.stdin.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _SECONDS_TO_EXIT)
        if self._process.returncode is None:
            self._kill()
        await self._reading

    async def _read(self) -> None:
        assert self._process.stdout
        while line := await self._process.stdout.readline():
            self._take(parse_response(line.decode(errors="replace").rstrip("\r\n")))
        await self._process.wait()
        self.has_exited = True
        if self._reply and not self._reply[1].done():
            self._reply[1].set_exception(GdbError(f"gdb has exited. {''.join(self._printed)[-300:]}".strip()))
        self._notify("exit", {})

    def _take(self, record: Json) -> None:
        kind, payload = record["type"], record["payload"]
        if kind == "notify":
            self._notify(record["message"], (payload or {}) | {"printed": "".join(self._printed)})
        elif kind in ("console", "log", "output"):
            self._printed.append(payload + "\n" * (kind == "output"))
        elif kind == "result" and self._reply and record["token"] == self._reply[0]:
            self._answer(self._reply[1], record["message"], payload or {})

    def _answer(self, reply: "asyncio.Future[Json]", state: str, payload: Json) -> None:
        if reply.done():
            # It has failed after resuming, as when the process dies meanwhile, and would hold that for ever.
            if state == "error":
                self._kill()
        elif state == "error":
            reply.set_exception(GdbError(payload["msg"]))
        else:
            reply.set_result(payload | {"printed": "".join(self._printed), "state": state})

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

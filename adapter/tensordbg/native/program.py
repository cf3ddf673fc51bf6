"""A native executable, which gdb starts itself."""

import asyncio
import codecs
import os
import shlex
import tty
from collections.abc import Callable, Mapping, Sequence

from tensordbg.native.mi import Gdb


class Program:
    def __init__(self, show: Callable[[str], None]) -> None:
        """It prints to a terminal, where its lines are not held back in a buffer."""
        self._show, self._decoder = show, codecs.getincrementaldecoder("utf-8")("replace")
        self._reader, self._terminal = os.openpty()
        tty.setraw(self._terminal)
        os.set_blocking(self._reader, False)
        asyncio.get_running_loop().add_reader(self._reader, self.read_output)

    async def load(
        self,
        gdb: Gdb,
        path: str,
        arguments: Sequence[str] | str,
        folder: str,
        environment: Mapping[str, str | None],
    ) -> None:
        await gdb.ask("-file-exec-and-symbols", path)
        await gdb.ask("-environment-cd", folder)
        await gdb.ask("-inferior-tty-set", os.ttyname(self._terminal))
        await gdb.console("set disable-randomization off")
        words = arguments if isinstance(arguments, str) else shlex.join(map(str, arguments))
        await gdb.console(f"set args < /dev/null {words}")
        changes = [f"--unset={name}" for name, value in environment.items() if value is None]
        changes += [f"{name}={value}" for name, value in environment.items() if value is not None]
        await gdb.console(f"set exec-wrapper env {shlex.join(changes)}" if changes else "unset exec-wrapper")

    def read_output(self) -> None:
        try:
            while data := os.read(self._reader, 1 << 16):
                self._show(self._decoder.decode(data))
        except BlockingIOError:
            pass

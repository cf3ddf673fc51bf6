"""Breakpoints for one step, at the entries of kernels."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence

from tensordbg.engine.ports import Kernels
from tensordbg.native import memory
from tensordbg.native.libraries import Libraries, is_interpreter
from tensordbg.native.mi import GdbError, Json
from tensordbg.native.target import Target

# That which follows `this`.
_FIRST_ARGUMENT = {"x86_64": "$rsi", "aarch64": "$x1"}


class Entries:
    def __init__(self, target: Target, libraries: Libraries, is_users: Callable[[str], bool]) -> None:
        self._target, self._gdb, self._libraries, self._is_users = target, target.gdb, libraries, is_users
        # By gdb's number. For one that is only on the way to the kernel, that kernel's virtual function.
        self.numbers: dict[str, int | None] = {}
        self._users: set[str] = set()
        self._is_adding = False

    def on_notice(self, name: str, facts: Json) -> None:
        if name == "breakpoint-created" and self._is_adding:
            self.numbers[facts["bkpt"]["number"]] = None
            self._users.add(facts["bkpt"]["number"])

    async def add_users(self) -> None:
        """Each function in the user's own sources."""
        own = {path: each for path, each in self._libraries.all.items() if self._has_users_code(path)}
        await self._libraries.read(own.values())
        listed = (
            (await self._gdb.ask("-file-list-exec-source-files", "--group-by-objfile"))["files"]
            if own
            else []
        )
        sources = (
            source
            for each in listed
            if os.path.realpath(each["filename"]) in own
            for source in each["sources"]
        )
        self._is_adding = True
        try:
            for path in {each.get("fullname", "") for each in sources}:
                if os.path.isfile(path) and self._is_users(path):
                    with contextlib.suppress(GdbError):
                        await self._gdb.console(f"rbreak {os.path.basename(path)}:.")
        finally:
            self._is_adding = False

    async def add_frameworks(self, kernels: Sequence[Kernels]) -> None:
        for library in list(self._libraries.all.values()):
            for each in kernels:
                for symbol in library.exported(each.symbols):
                    await self._libraries.read([library])
                    with contextlib.suppress(GdbError):
                        # At the very first instruction, the arguments are still in their registers.
                        place = ("--function", symbol) if each.virtual is None else (f"*'{symbol}'",)
                        self.numbers[(await self._gdb.ask("-break-insert", *place))["bkpt"]["number"]] = (
                            each.virtual
                        )

    async def follow(self, number: str, source: str) -> bool:
        """Call at a hit. False if this is the kernel; otherwise it is only on the way there."""
        if (virtual := self.numbers[number]) is None:
            # A template from a header goes by the names of the user's functions and lambdas too.
            return number in self._users and not self._is_users(source)
        argument = _FIRST_ARGUMENT.get(os.uname().machine)
        address = await self._gdb.number(f"(*(void ***) {argument})[{virtual}]")
        path = next(
            code.path for code in memory.mapped_code(self._target.process) if address in code.addresses
        )
        if not self._has_users_code(path):
            self.numbers[(await self._gdb.ask("-break-insert", f"*{address}"))["bkpt"]["number"]] = None
        return True

    async def clear(self) -> None:
        numbers, self.numbers = self.numbers, {}
        if numbers:
            await self._gdb.ask("-break-delete", *numbers)

    def _has_users_code(self, path: str) -> bool:
        library = self._libraries.all.get(path)
        is_pythons = is_interpreter(path) or re.search("/lib-dynload/|/debugpy/", path)
        return bool(library and library.has_lines and not is_pythons)

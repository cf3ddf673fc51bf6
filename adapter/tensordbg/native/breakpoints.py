"""Native breakpoints: keeping gdb's in step with the editor's, and saying why one cannot stop."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tensordbg.engine.breakpoints import Breakpoint
from tensordbg.native.libraries import Libraries, Library
from tensordbg.native.mi import Gdb, GdbError, Json

CUDA_SUFFIXES = (".cu", ".cuh")


@dataclass(kw_only=True)
class NativeBreakpoint(Breakpoint):
    # A file and a line, or else a function.
    path: str = ""
    line: int = 0
    function: str = ""
    # Its condition, which is not Python.
    test: str = ""
    # gdb's number for it, and what gdb has last said of it.
    number: str = field(default="", compare=False)
    facts: Json = field(default_factory=dict, compare=False)
    status: Json = field(default_factory=dict, compare=False)

    @property
    def locations(self) -> list[Json]:
        return [
            each
            for each in self.facts.get("locations") or [self.facts]
            if each.get("addr", "").startswith("0x")
        ]

    def may_be_in(self, library: Library) -> bool:
        return (
            library.may_have_function(self.function)
            if self.function
            else library.may_have_source(os.path.basename(self.path))
        )

    def refuse(self, why: str) -> None:
        self.remark, self.status = why, {"id": self.id, "verified": False, "message": why, "reason": "failed"}


class Breakpoints:
    """Those of one gdb."""

    def __init__(self, gdb: Gdb, libraries: Libraries) -> None:
        self._gdb, self._libraries = gdb, libraries
        self.by_number: dict[str, NativeBreakpoint] = {}
        self._deleted: list[NativeBreakpoint] = []

    def on_notice(self, name: str, facts: Json) -> None:
        if name == "breakpoint-modified" and (point := self.by_number.get(facts["bkpt"]["number"])):
            point.facts = facts["bkpt"]
        elif name == "breakpoint-deleted" and (point := self.by_number.pop(facts["id"], None)):
            point.refuse("It has been deleted in gdb. Set it again.")
            self._deleted.append(point)

    def take_deleted(self) -> list[NativeBreakpoint]:
        deleted, self._deleted = self._deleted, []
        return deleted

    async def set(self, wanted: Sequence[NativeBreakpoint]) -> None:
        for number, point in list(self.by_number.items()):
            if not any(point is each for each in wanted):
                del self.by_number[number]
                with contextlib.suppress(GdbError):
                    await self._gdb.ask("-break-delete", number)
        for point in wanted:
            if self.by_number.get(point.number) is not point:
                await self._insert(point)

    async def resolve_in(self, libraries: Sequence[Library]) -> list[NativeBreakpoint]:
        """Returns those whose status has changed."""
        points, changed = list(self.by_number.values()), []
        # cuda-gdb finds the GPU through the driver's symbols.
        await self._libraries.read(
            each
            for each in libraries
            if each.name.startswith("libcuda.so") or any(p.may_be_in(each) for p in points)
        )
        for point in points:
            before = point.status
            await self._review(point, libraries)
            changed += [point] * (point.status != before)
        return changed

    async def _insert(self, point: NativeBreakpoint) -> None:
        place = (
            ("--function", point.function)
            if point.function
            else ("--source", point.path, "--line", point.line)
        )
        condition = ("--force-condition", "-c", point.test) if point.test else ()
        libraries, point.remark = list(self._libraries.all.values()), ""
        try:
            if point.problem:
                raise GdbError(point.problem)
            await self._libraries.read(filter(point.may_be_in, libraries))
            point.facts = (await self._gdb.ask("-break-insert", "-f", *condition, *place))["bkpt"]
        except GdbError as error:
            return point.refuse(str(error))
        point.number = point.facts["number"]
        self.by_number[point.number] = point
        return await self._review(point, libraries)

    async def _review(self, point: NativeBreakpoint, new: Sequence[Library]) -> None:
        if not point.locations:
            if why := await self._why_not(point, new):
                point.refuse(why)
            elif not point.remark:
                what = f"a function {point.function}" if point.function else "debug information for this file"
                message = f"Pending: no library that is loaded so far has {what}."
                point.status = {"id": point.id, "verified": False, "message": message, "reason": "pending"}
        elif all(each["enabled"].startswith("N") for each in point.locations):
            point.refuse(f"The condition {point.test!r} is not valid there.")
        else:
            line = int(point.locations[0].get("line", point.line))
            point.remark, point.status = (
                "",
                {"id": point.id, "verified": True} | ({"line": line} if point.path else {}),
            )
            if point.path and line != point.line:
                function = point.locations[0].get("func", "its function").partition("(")[0]
                hint = " A kernel's lines need cuda-gdb and a GPU." * point.path.endswith(CUDA_SUFFIXES)
                point.status["message"] = (
                    f"Line {point.line} has no code, so this stops at line {line}, in {function}.{hint}"
                )

    async def _why_not(self, point: NativeBreakpoint, new: Sequence[Library]) -> str:
        name = os.path.basename(point.path)
        if point.function:
            return ""
        if any(each.is_read and point.may_be_in(each) for each in new):
            pattern = "^" + re.sub(r"\W+", ".*", name, flags=re.ASCII) + "$"
            listed = await self._gdb.ask("-file-list-exec-source-files", "--basename", "--", pattern)
            paths = [
                path for each in listed["files"] if os.path.basename(path := each.get("fullname", "")) == name
            ]
            if os.path.realpath(point.path) in map(os.path.realpath, paths):
                return f"There is no code at line {point.line} or after it."
            if paths:
                return f'The code was built from {paths[0]}. If that is this file, use "sourceFileMap".'
        bare = (each for each in new if not each.has_lines and each.was_built_from(name))
        return next((f"{each.name} has no debug information. Build it with -g." for each in bare), "")

"""The variables and expressions of a native frame."""

import contextlib
import functools
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tensordbg.engine import presentation
from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.texts import line_of
from tensordbg.engine.values import Values
from tensordbg.native import arrays
from tensordbg.native.mi import GdbError, Json
from tensordbg.native.stack import NativeFrame
from tensordbg.native.target import Target

MOST_CHILDREN = 500
ARRAYS = Values(Frameworks(), None)
# For gdb's own Python: the line of each local's declaration. Inner scopes come last, and win.
_DECLARATIONS = """
import json
blocks = [gdb.selected_frame().block()]
while not blocks[0].function:
    blocks.insert(0, blocks[0].superblock)
print(json.dumps({s.name: s.line for b in blocks for s in b if s.is_variable}))
"""


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    text: str
    kind: str = ""
    expression: str = ""
    children: Callable[[], Awaitable[list["Variable"]]] | None = None
    # For the viewer.
    tensor: object = None


def presented(name: str, value: object, expression: str = "", kind: str = "") -> Variable:
    """Anything that `engine.presentation` knows."""

    async def children() -> list[Variable]:
        return [presented(row.name, row.value) for row in presentation.rows(value, ARRAYS)]

    has_rows = presentation.has_rows(type(value))
    return Variable(
        name, presentation.describe(value, ARRAYS), kind, expression, children if has_rows else None, value
    )


class Reader:
    """Each call needs the process halted."""

    def __init__(self, target: Target, frame: NativeFrame) -> None:
        self._target, self._gdb, self._frame = target, target.gdb, frame
        self._unset: set[str] | None = None
        self._objects: list[str] = []

    async def locals(self) -> list[Variable]:
        await self._select()
        listed = (await self._gdb.ask("-stack-list-variables", "--no-values"))["variables"]
        names = dict.fromkeys(each["name"] for each in sorted(listed, key=lambda each: "arg" not in each))
        # The compiler's own, such as those of a range-based loop.
        return [await self._or_problem(name, name) for name in names if not name.startswith("__")]

    async def evaluate(self, expression: str, name: str = "") -> Variable:
        await self._select()
        name, parts = name or expression, arrays.with_length(expression)
        if unset := await self._unset_names() & set(re.findall(r"(?<![\w.>:])\w+", expression)):
            return Variable(name, "not set yet" if name in unset else f"{min(unset)} is not set yet")
        if parts:
            return presented(name, await arrays.at_pointer(self._target, parts[0], parts[1:]), expression)
        try:
            created = await self._gdb.ask("-var-create", "-", "*", expression)
        except GdbError:
            # Only this says why.
            await self._gdb.console(f"whatis {expression}")
            raise
        self._objects.append(created["name"])
        if not created["value"]:
            created["value"] = await self._gdb.value(expression)
        return await self._variable(name, created, expression)

    async def assign(self, expression: str, value: str) -> Variable:
        await self._select()
        await self._gdb.value(f"({expression}) = ({value})")
        return await self.evaluate(expression)

    async def close(self) -> None:
        for name in self._objects:
            with contextlib.suppress(GdbError):
                await self._gdb.ask("-var-delete", name)

    async def _select(self) -> None:
        await self._target.select(self._frame.thread, self._frame.level)

    async def _or_problem(self, name: str, expression: str) -> Variable:
        try:
            return await self.evaluate(expression, name)
        except GdbError as error:
            return Variable(name, f"<{error}>")

    async def _unset_names(self) -> set[str]:
        """Before its declaration, a local holds leftovers, which may look like an earlier call's tensor."""
        if self._unset is None:
            self._unset, frame = set(), self._frame
            with contextlib.suppress(GdbError, ValueError):
                lines = json.loads(await self._gdb.console(f"python exec({_DECLARATIONS!r}, {{'gdb': gdb}})"))
                # A loop comes back to the line that has declared its index.
                is_loop = bool(
                    frame.path and re.search(r"\b(for|while) *\(", line_of(frame.path, frame.line))
                )
                self._unset = {name for name, line in lines.items() if line >= frame.line + is_loop}
        return self._unset

    async def _variable(self, name: str, facts: Json, expression: str) -> Variable:
        kind, text = facts.get("type", ""), facts.get("value") or "<cannot be read>"
        has_children = facts.get("numchild", "0") != "0" or "dynamic" in facts
        with contextlib.suppress(GdbError):
            real = await self._resolved(kind) if has_children else kind
            if expression and re.fullmatch(r"std::optional<.*>", real):
                if await self._gdb.number(f"({expression})._M_payload._M_engaged"):
                    return await self.evaluate(f"({expression})._M_payload._M_payload._M_value", name)
                return Variable(name, "nullopt", kind)
            if expression and (tensor := await arrays.as_tensor(self._target, expression, real)):
                return presented(name, tensor, expression, kind)
            if expression and (sequence := await arrays.elements_of(self._target, expression, real)):
                return Variable(
                    name,
                    f"length {sequence[1]}",
                    kind,
                    expression,
                    functools.partial(self._elements, *sequence),
                )
        has_children &= facts.get("numchild", "0") != "0" or facts.get("has_more") == "1"
        children = functools.partial(self._children, facts["name"]) if has_children else None
        # A reference shows its address first.
        return Variable(name, re.sub(r"^@0x\w+: ", "", text), kind, expression, children)

    async def _resolved(self, kind: str) -> str:
        """Through the names that stand for another type, such as `variable_list`."""
        kind = arrays.bare(kind)
        while re.fullmatch(r"[\w:]+", kind) and not arrays.is_known(kind):
            if (
                inner := arrays.bare((await self._gdb.console(f"whatis {kind}")).removeprefix("type = "))
            ) == kind:
                break
            kind = inner
        return kind

    async def _elements(self, pointer: str, count: int) -> list[Variable]:
        return [
            await self._or_problem(f"[{n}]", f"{pointer}[{n}]") for n in range(min(count, MOST_CHILDREN))
        ] + _cut(count > MOST_CHILDREN)

    async def _children(self, parent: str) -> list[Variable]:
        await self._select()
        listed, found = (
            await self._gdb.ask("-var-list-children", "--all-values", parent, 0, MOST_CHILDREN),
            [],
        )
        for child in listed.get("children", []):
            if "type" not in child and child["exp"] in ("public", "protected", "private"):
                found += await self._children(child["name"])
                continue
            expression = ""
            with contextlib.suppress(GdbError):
                expression = (await self._gdb.ask("-var-info-path-expression", child["name"]))["path_expr"]
            found.append(await self._variable(child["exp"], child, expression))
        return found + _cut(listed.get("has_more") == "1")


def _cut(is_cut: bool) -> list[Variable]:
    return [Variable("…", f"only the first {MOST_CHILDREN} are listed")] * is_cut

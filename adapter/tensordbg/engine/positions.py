"""From a running frame to a position in the user's source."""

import enum
import itertools
import os
import sysconfig
import time
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Protocol

from tensordbg.engine.ports import Host
from tensordbg.engine.sources import Statement, source_of
from tensordbg.engine.texts import is_compiled_from_text
from tensordbg.graph.site import Place, Role, Span, is_expression

_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    # The debugger, the standard library, and the framework's own plumbing.
    HIDDEN = enum.auto()


class GeneratedCode(Protocol):
    """A file that a framework wrote from one of the user's functions, and runs in its place."""

    original_path: str

    def original(self, span: Span) -> tuple[Span, Statement] | None: ...

    def stopping_lines(self) -> dict[int, Statement]:
        """For each of the user's statements, the one generated line that does its work."""

    def is_helper(self, code: CodeType) -> bool:
        """Whether the code is a block of the user's function rather than a function of theirs."""


@dataclass(frozen=True, slots=True)
class Position:
    # Has no moment.
    place: Place
    statement: Statement | None
    # Keeps the identity in the cache's key from being used again.
    code: CodeType


class Positions:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._hidden_folders: tuple[str, ...] = ()
        self.owners: dict[str, Owner] = {}
        self._positions: dict[tuple[int, int], Position] = {}
        self.generated: dict[str, GeneratedCode] = {}
        # Files that were saved again between their import and our reading them.
        self.outdated: set[str] = set()
        self._started = time.time()
        self._checked: set[CodeType] = set()
        self.hooks_under_c: set[CodeType] = set()
        # How such files' names begin: one starts to run before it can be added.
        self.generated_prefixes: tuple[str, ...] = ()

    def hide(self, folder: str) -> None:
        self._hidden_folders += (os.path.join(folder, ""),)
        self.owners.clear()

    def is_direct_call(self, callee: FrameType | None) -> bool:
        """Whether the frame is a hook's that C code has called: one instruction may make many such calls."""
        return callee is not None and callee.f_code in self.hooks_under_c

    def add_generated(self, path: str, code: GeneratedCode) -> None:
        self.generated[path] = code
        self.owners.pop(path, None)
        if self.owner(path) is Owner.USER:
            self._host.code_was_generated(path)

    def is_generated(self, path: str) -> bool:
        return os.path.basename(path).startswith(self.generated_prefixes)

    def owner(self, path: str) -> Owner:
        owner = self.owners.get(path)
        if owner is None:
            owner = self.owners[path] = self._find_owner(path)
        return owner

    def innermost_user_frame(self, frame: FrameType | None) -> FrameType | None:
        while frame and self.owner(frame.f_code.co_filename) is not Owner.USER:
            frame = frame.f_back
        return frame

    def is_helper(self, code: CodeType) -> bool:
        generated = self.generated.get(code.co_filename)
        return generated is not None and generated.is_helper(code)

    def of(self, frame: FrameType, instruction: int | None = None) -> Position:
        key = (id(frame.f_code), frame.f_lasti if instruction is None else instruction)
        position = self._positions.get(key)
        if position is None:
            position = self._positions[key] = self._find_position(frame.f_code, key[1])
        return position

    def _find_owner(self, path: str) -> Owner:
        if path in self.generated:
            return self.owner(self.generated[path].original_path)
        if (
            path.startswith(("<", *self._hidden_folders))
            or self._host.is_own_file(path)
            or _is_standard(path)
        ):
            return Owner.HIDDEN
        return Owner.USER if self._host.is_user_file(path) else Owner.LIBRARY

    def _find_position(self, code: CodeType, instruction: int) -> Position:
        if code.co_filename not in self.generated and code not in self._checked:
            self._checked.add(code)
            path = os.path.abspath(code.co_filename)
            if not is_compiled_from_text(code, path, self._started):
                self.outdated.add(path)
        return self.at(code, next(itertools.islice(code.co_positions(), max(instruction, 0) // 2, None)))

    def at(self, code: CodeType, found: Sequence[int | None]) -> Position:
        """From the lines and columns of an instruction."""
        line = found[0] or code.co_firstlineno
        path = os.path.abspath(code.co_filename)
        span = Span(path, line, found[2] or 0, found[1] or line, found[3] or 0)
        is_user = self.owner(code.co_filename) is Owner.USER
        function, statement = code.co_name, None
        if generated := self.generated.get(code.co_filename):
            if original := generated.original(span):
                span, statement = original
                function = code.co_name if is_expression(code.co_name) else statement.scope.name
        elif is_user and (statement := source_of(path).statement_at(line, span.column)):
            span = statement.snap(span)
        return Position(Place(span, function, Role.USER if is_user else Role.LIBRARY), statement, code)


def _is_standard(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and "site-packages" not in path

"""Where a node came from, and what the code's names held there."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

# A graph's number and a node's name in it.
NodeKey = tuple[int, str]


def is_expression(function: str) -> bool:
    """Whether a frame of this name is a lambda's or a comprehension's."""
    return function.startswith("<") and function != "<module>"


@dataclass(frozen=True, slots=True)
class Span:
    """Lines count from 1; columns are UTF-8 offsets from 0, as in `ast`."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int

    def contains(self, line: int, column: int) -> bool:
        return (self.line, self.column) <= (line, column) < (self.end_line, self.end_column)


@dataclass(eq=False, slots=True)
class Invocation:
    """One call of a user's function, or one execution of a module, that made nodes."""

    # The function's definition, or the whole module.
    scope: Span
    globals: dict[str, Any]
    local_names: frozenset[str]
    # The identities of its frame and code, for as long as that frame may be running.
    running: tuple[int, int] | None
    moments: list["Moment"] = field(default_factory=list)
    replica: int | None = None


@dataclass(eq=False, slots=True)
class Moment:
    """One execution of a statement that made nodes. A statement in a Python loop has several."""

    statement: Span
    invocation: Invocation | None = None
    # Local names as the statement began, and those it assigned, as `engine.snapshots` keeps them.
    before: dict[str, object] = field(default_factory=dict)
    assigned: dict[str, object] = field(default_factory=dict)
    # In order. The values mean nothing.
    made: dict[NodeKey, None] = field(default_factory=dict)
    # The statement went on to run the graph, so it is not graph code.
    runs_graph: bool = False


class Role(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    # The line that set up the library layer which made the node.
    DECLARATION = enum.auto()
    # A declaration that is not shown, because the user's own call of the layer says more.
    SHADOWED = enum.auto()
    # The user's line that had a function traced. It is shown, but is not graph code.
    OUTSIDE = enum.auto()
    # A line in the generated listing of a graph that has no source.
    LISTING = enum.auto()


@dataclass(frozen=True, slots=True)
class Place:
    """One frame of a node's creation stack."""

    span: Span
    function: str
    role: Role
    moment: Moment | None = None
    # What a comprehension's variables or a lambda's parameters held. One object for each item or call.
    item: dict[str, object] | None = field(default=None, compare=False)

    @property
    def is_shown(self) -> bool:
        return self.role not in (Role.LIBRARY, Role.SHADOWED)


def items_in(stack: Sequence[Place], statement: Span) -> list[dict[str, object]]:
    """Those of the statement's comprehensions and lambdas, outermost first."""
    return [
        p.item for p in reversed(stack) if p.item is not None and p.moment and p.moment.statement == statement
    ]


def occasion(stack: tuple[Place, ...], place: Place) -> tuple[object, ...]:
    """Equal for the nodes of one execution of the place's statement, also if its trace is used twice."""
    outer = stack[stack.index(place) + 1 :] if place in stack else ()
    return place.moment, *(each for each in outer if each.role is Role.USER)

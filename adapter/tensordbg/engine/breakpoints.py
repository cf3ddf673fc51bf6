"""The kinds of node breakpoint, and which nodes each one means."""

import fnmatch
import functools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tensordbg.engine import naming, syntax
from tensordbg.engine.sources import Statement, source_of
from tensordbg.graph.node import Node
from tensordbg.graph.site import Place, Role, Span, is_expression, items_in, occasion
from tensordbg.store.files import canonical

_HIT_COUNT = re.compile(r"\s*(==|>=|<=|>|<|%|)\s*(\d+)\s*")
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "": operator.eq,
    "==": operator.eq,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "%": lambda hits, period: period > 0 and hits % period == 0,
}
LOG_FIELD = re.compile(r"\{([^{}]+?)(!save)?\}")


@dataclass(kw_only=True)
class Breakpoint:
    """Two breakpoints are equal when the user asked for the same thing."""

    id: int = field(compare=False)
    condition: str = ""
    hit_condition: str = ""
    log_message: str = ""
    # Of a logpoint of our own: takes each hit's context, in place of a message.
    sink: Callable[[Any], None] | None = field(default=None, compare=False)

    # Executions at which the condition held.
    hits: int = field(default=0, compare=False)
    # In eager code: the most in any whole run so far, and those before this run.
    hits_per_run: int = field(default=0, compare=False)
    _hits_before: int | None = field(default=None, compare=False)
    matched: bool = field(default=False, compare=False)
    # Why it has not matched.
    remark: str = field(default="", compare=False)
    condition_has_failed: bool = field(default=False, compare=False)

    @functools.cached_property
    def problem(self) -> str:
        """Why it can never stop at a node."""
        if self.hit_condition and not _HIT_COUNT.fullmatch(self.hit_condition):
            return f"The hit count {self.hit_condition!r} is not of the form 5, >5, >=5, <5 or %5."
        try:
            syntax.parse(self.condition or "True")
        except SyntaxError as error:
            return f"The condition {self.condition!r} is not a Python expression: {error.msg}."
        return ""

    @property
    def needs_eager_nodes(self) -> bool:
        return True

    def count_hit(self) -> bool:
        """Whether this hit is one to stop at."""
        is_stop = self.stops_within(1)
        self.hits += 1
        return is_stop

    def end_eager_run(self) -> None:
        if self._hits_before is not None:
            self.hits_per_run = max(self.hits_per_run, self.hits - self._hits_before)
        self._hits_before = self.hits

    def stops_within(self, count: int) -> bool:
        """Whether one of the next so many hits is."""
        if not (wanted := _HIT_COUNT.fullmatch(self.hit_condition)):
            return count > 0
        number, first, last = int(wanted[2]), self.hits + 1, self.hits + count
        multiple = last // (number or 1) * number
        return any(
            first <= n <= last and _COMPARISONS[wanted[1]](n, number) for n in (first, last, number, multiple)
        )


@dataclass(kw_only=True)
class NameBreakpoint(Breakpoint):
    """A node's name, a glob, or `op:TYPE`."""

    pattern: str
    names_python_function: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return self.pattern

    @property
    def needs_eager_nodes(self) -> bool:
        return not self.names_python_function

    @functools.cached_property
    def is_by_op(self) -> bool:
        return self.pattern.startswith("op:")

    @functools.cached_property
    def wanted(self) -> str:
        """Without `op:`, and without the slot if the user gave a tensor's name."""
        return re.sub(r"^op:|:\d+$", "", self.pattern.strip()).strip()

    def matches_text(self, text: str) -> bool:
        return text == self.wanted or fnmatch.fnmatchcase(text, self.wanted)

    def matches(self, node: Node) -> bool:
        if self.is_by_op:
            return self.matches_text(node.op)
        is_copy = bool(node.origin.replica) and self.matches_text(naming.without_replica(node.name))
        return is_copy or self.matches_text(node.name)


@dataclass(kw_only=True)
class DataBreakpoint(Breakpoint):
    label: str
    # As `Framework.variable` gives it.
    variable: object

    def __str__(self) -> str:
        return self.label


@dataclass(kw_only=True)
class LineBreakpoint(Breakpoint):
    path: str
    line: int
    # Of an inline breakpoint, as the editor counts.
    column: int | None = None
    # It was set by a command, and Python knows nothing of it.
    is_typed: bool = False
    # Its line was passed over in Python, because it builds a graph.
    was_passed_over: bool = field(default=False, compare=False)
    # Its line only sets a layer up, so a Python stop could not stand in for the node.
    declares_layer: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    @functools.cached_property
    def statement(self) -> Statement | None:
        return source_of(self.path).statement_at(self.line, self._byte_column)

    @functools.cached_property
    def operation(self) -> Span | None:
        """The expression that an inline breakpoint is on."""
        if self.statement is None or self._byte_column is None:
            return None
        return self.statement.operation_at(self.line, self._byte_column)

    @functools.cached_property
    def operations(self) -> list[Span]:
        """Those of which the last to run is its result. Empty: all of its statement."""
        if self.operation:
            return [self.operation]
        return self.statement.operations_on(self.line) if self.statement else []

    @functools.cached_property
    def is_node_only(self) -> bool:
        """Whether it is a node stop in eager code too."""
        fields = LOG_FIELD.findall(self.log_message)
        if self.is_typed or self.column is not None or any(saves for _, saves in fields):
            return True
        return any(map(self._uses_node_word, filter(None, [self.condition, *(text for text, _ in fields)])))

    @functools.cached_property
    def _is_for_each_item(self) -> bool:
        """Whether it is about a comprehension's items, rather than about the statement's result."""
        statement = self.statement
        if not statement or self.problem:
            return False
        is_within = (self.column is not None or self.line != statement.span.line) and bool(self.operations)
        is_within = is_within and all(map(statement.is_in_comprehension, self.operations))
        return is_within or bool(syntax.parse(self.condition or "True").names & statement.item_names)

    def occasion(self, stack: tuple[Place, ...], place: Place) -> tuple[object, ...]:
        """Equal for the nodes of which it stops at the last."""
        items = items_in(stack, place.moment.statement) if place.moment and self._is_for_each_item else []
        return *occasion(stack, place), *map(id, items)

    @property
    def needs_eager_nodes(self) -> bool:
        return self.is_node_only or self.declares_layer

    def covers(self, place: Place) -> bool:
        span, moment = place.span, place.moment
        if place.role is Role.OUTSIDE or (moment and moment.runs_graph):
            return False
        statement = self.statement
        if not (statement and moment and moment.invocation):
            here = self.line == span.line and (not self.operation or _extent(span) == _extent(self.operation))
        elif self.operations and _extent(span) in self._all_extents:
            here = _extent(span) in map(_extent, self.operations)
        elif self.operations:
            # Unpacking, say, or a property. In a header it is the framework's scaffolding.
            here = self.column is None and self.line == span.line and not statement.is_header
        else:
            here = moment.statement.line == statement.span.line
        return here and canonical(span.file) == canonical(self.path)

    @functools.cached_property
    def _all_extents(self) -> set[tuple[int, int, int, int]]:
        return set(map(_extent, self.statement.operations if self.statement else ()))

    def place_in(self, stack: tuple[Place, ...]) -> Place | None:
        """Of a lambda and the statement around it, the statement: a line stops once."""
        found = None
        for place in filter(self.covers, stack):
            if found is None or _is_lambda_in(found, place):
                found = place
        return found

    @functools.cached_property
    def _byte_column(self) -> int | None:
        return None if self.column is None else source_of(self.path).byte_column(self.line, self.column)

    def _uses_node_word(self, text: str) -> bool:
        try:
            code = syntax.parse(text)
        except SyntaxError:
            return False
        scope = self.statement.scope if self.statement else None
        words = code.names.intersection(syntax.NODE_WORDS)
        return bool(code.words or code.tensors) or any(not (scope and scope.sees(w)) for w in words)


def _extent(span: Span) -> tuple[int, int, int, int]:
    return span.line, span.column, span.end_line, span.end_column


def _is_lambda_in(inner: Place, outer: Place) -> bool:
    return is_expression(inner.function) and outer.span.contains(inner.span.line, inner.span.column)

"""Which line assigned a value, for when no node was seen to make it. It answers only if that is certain."""

import ast
import contextlib
from collections.abc import Callable

from tensordbg.engine.origins import Capture
from tensordbg.engine.sources import Statement, source_of, statement_of
from tensordbg.graph.site import Place, Role


class _Unclear(Exception):
    """More than one assignment may have been the last."""


def assignment_of(is_wanted: Callable[[object], bool], capture: Capture) -> tuple[str, Place] | None:
    """A name in one of the captured frames, and the line that gave it the value."""
    for moment, (frame, _) in capture.frames.items():
        statement = statement_of(moment.statement)
        assert statement
        names = [name for name, value in frame.f_locals.items() if is_wanted(value)]
        for name in sorted(names, key=lambda name: name not in statement.reads)[:1]:
            try:
                source = _source(name, statement)
            except _Unclear:
                return None
            if source:
                return name, Place(source.span, source.scope.name, Role.USER)
    return None


def certain_source(name: str, statement: Statement) -> Statement | None:
    """The assignment of what the name holds at the statement, if no line since seems to write to it."""
    with contextlib.suppress(_Unclear):
        source, statements = _last_before(name, statement), statement.scope.statements
        if source and name not in source_of(statement.span.file).shared_names:
            between = statements[statements.index(source) + 1 : statements.index(statement)]
            return None if any(name in each.writes_into for each in between) else source
    return None


def _source(name: str, statement: Statement) -> Statement | None:
    """None for a parameter, or a name of an enclosing function."""
    if name in source_of(statement.span.file).shared_names:
        raise _Unclear
    found = _last_before(name, statement)
    match found and found.node:
        case ast.Assign(targets=[ast.Name()], value=ast.Name(other)) if found:
            return _source(other, found)
    return found


def _last_before(name: str, statement: Statement) -> Statement | None:
    statements = statement.scope.statements
    for earlier in reversed(statements[: statements.index(statement)]):
        if name not in earlier.assigns:
            continue
        if earlier.is_header and name not in earlier.binds:
            # A later pass through a loop may find what an earlier one assigned.
            if isinstance(earlier.node, ast.For | ast.While):
                raise _Unclear
            continue
        blocks = [
            block for each in statements for block in each.blocks if not isinstance(each.node, ast.With)
        ]
        first = earlier.blocks[0].start if earlier.is_header else earlier.span.line
        if any(first in block and statement.span.line not in block for block in blocks):
            raise _Unclear
        return earlier
    return None

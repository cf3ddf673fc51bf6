"""The statements of the user's files, and what each reads and assigns."""

import ast
import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from tensordbg.engine.members import path_of
from tensordbg.engine.texts import text_of
from tensordbg.graph.site import Span

# The expressions that can call into a framework.
OPERATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.AugAssign)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def span_of(file: str, node: ast.AST) -> Span:
    assert isinstance(node, ast.expr | ast.stmt)
    end_line, end_column = node.end_lineno or node.lineno, node.end_col_offset or 0
    return Span(file, node.lineno, node.col_offset, end_line, end_column)


@dataclass(eq=False)
class Scope:
    """A function, or the module."""

    name: str
    span: Span
    parent: "Scope | None"
    names: frozenset[str]
    statements: list["Statement"]

    @functools.cached_property
    def members(self) -> dict[str, ast.AST]:
        """Those that it assigns."""
        pairs = (pair for each in self.statements for pair in each.paths.items() if pair[0] in each.assigns)
        return {path: part for path, part in pairs if not isinstance(part, ast.Name)}

    def sees(self, name: str) -> bool:
        return name in self.names or (self.parent is not None and self.parent.sees(name))


@dataclass(eq=False)
class Statement:
    """A simple statement, or the header of a compound one."""

    node: ast.stmt
    span: Span
    scope: Scope
    # The outermost loop around it in its function.
    loop: Span | None

    @functools.cached_property
    def parts(self) -> list[ast.AST]:
        """Its syntax, each part after the parts inside it."""
        return list(inner_first(self.node))

    @functools.cached_property
    def operations(self) -> list[Span]:
        return [span_of(self.span.file, part) for part in self.parts if isinstance(part, OPERATIONS)]

    @functools.cached_property
    def paths(self) -> dict[str, ast.AST]:
        """The names and members that it mentions, but for those that it only calls."""
        callees = {id(part.func) for part in self.parts if isinstance(part, ast.Call)}
        return {path: part for part in self.parts if id(part) not in callees and (path := path_of(part))}

    @functools.cached_property
    def reads(self) -> set[str]:
        paths = {path for part in self.parts if not _is_store(part) and (path := path_of(part))}
        return paths | self.assigns if isinstance(self.node, ast.AugAssign) else paths

    @functools.cached_property
    def assigns(self) -> frozenset[str]:
        """Names and members. For a compound statement, this includes the names that its blocks assign."""
        members = (path for part in self.parts if _is_store(part) and (path := path_of(part)))
        return frozenset([*_bound_names(self.node), *members])

    @functools.cached_property
    def binds(self) -> frozenset[str]:
        """The names that it assigns itself, such as a loop's variable."""
        return frozenset(part.id for part in self.parts if isinstance(part, ast.Name) and _is_store(part))

    @functools.cached_property
    def writes_into(self) -> frozenset[str]:
        """What it seems to change in place: as `x[0] = 1` does, or by PyTorch's convention `x.add_(1)`."""
        subjects: list[ast.expr] = []
        for part in self.parts:
            match part:
                case ast.Subscript(subject, _, ast.Store()):
                    subjects.append(subject)
                case ast.Call(ast.Attribute(owner, name), args) if name.endswith("_"):
                    subjects += [owner, *args[:1]]
        return frozenset(filter(None, (path_of(part) for each in subjects for part in ast.walk(each))))

    @functools.cached_property
    def item_names(self) -> frozenset[str]:
        """The variables of its comprehensions, and the parameters of its lambdas."""
        targets = (ast.walk(part.target) for part in self.parts if isinstance(part, ast.comprehension))
        names = [each.id for target in targets for each in target if isinstance(each, ast.Name)]
        return frozenset(names + [part.arg for part in self.parts if isinstance(part, ast.arg)])

    @functools.cached_property
    def blocks(self) -> list[range]:
        """The lines of each of its blocks."""
        clauses = [self.node, *getattr(self.node, "handlers", ()), *getattr(self.node, "cases", ())]
        bodies = (getattr(clause, name, ()) for clause in clauses for name in ("body", "orelse", "finalbody"))
        return [range(body[0].lineno, body[-1].end_lineno + 1) for body in bodies if body]

    @property
    def is_header(self) -> bool:
        return _has_blocks(self.node)

    @functools.cached_property
    def own_lines(self) -> dict[Span, int]:
        """For each operation, the line of its operator or its method's name, where a breakpoint means it."""
        operations = (part for part in self.parts if isinstance(part, OPERATIONS))
        return dict(zip(self.operations, map(_own_line, operations), strict=True))

    @functools.cached_property
    def loop_names(self) -> frozenset[str]:
        """Those that change from one pass through its loop to the next."""
        loop = next((each for each in self.scope.statements if self.loop and each.loop is self.loop), None)
        return loop.assigns if loop else frozenset()

    def depends_on(self, name: str) -> bool:
        return name in self.reads or name in self.loop_names

    @functools.cached_property
    def single_target(self) -> str | None:
        return path_of(self._target) if self._target else None

    @functools.cached_property
    def targets(self) -> list[str | None]:
        """What its value is assigned to: one name or member, or those that it is unpacked into."""
        return (
            list(map(path_of, self._target.elts))
            if isinstance(self._target, ast.Tuple)
            else [self.single_target]
        )

    @property
    def _target(self) -> ast.expr | None:
        match self.node:
            case ast.Assign(targets=[target]) | ast.AugAssign(target=target) | ast.AnnAssign(target=target):
                return target
        return None

    def operations_on(self, line: int) -> list[Span]:
        """Those that a breakpoint on the line means; none if it means the whole statement."""
        if own := [span for span, own_line in self.own_lines.items() if own_line == line]:
            return own
        around = [span for span in self.operations if span.line <= line <= span.end_line]
        return [] if line == self.span.line else around[:1]

    def operation_at(self, line: int, column: int) -> Span | None:
        return next((span for span in self.operations if span.contains(line, column)), None)

    @functools.cached_property
    def _comprehensions(self) -> list[ast.AST]:
        return [part for part in self.parts if isinstance(part, COMPREHENSIONS)]

    def is_in_comprehension(self, span: Span) -> bool:
        return any(span_of(span.file, part).contains(span.line, span.column) for part in self._comprehensions)

    def is_store_at(self, line: int, column: int) -> bool:
        return any(span_of("", part).contains(line, column) for part in self.parts if _is_store(part))

    def snap(self, span: Span) -> Span:
        """The whole of a method call that Python's positions begin at the method's name."""
        if span in self.operations or span.line == self.span.line:
            return span
        end = (span.end_line, span.end_column)
        around = (s for s in self.operations if s.contains(span.line, span.column))
        return next((s for s in around if (s.end_line, s.end_column) == end), span)


class Source:
    def __init__(self, path: str, text: str) -> None:
        """A text that cannot be parsed has no statements."""
        self.path = path
        self._by_line: dict[int, list[Statement]] = {}
        self.function_names: set[str] = set()
        # Those that some function declares `global` or `nonlocal`.
        self.shared_names: set[str] = set()
        self.lines = text.split("\n")
        body: list[ast.stmt] = []
        with contextlib.suppress(SyntaxError, ValueError):
            body = ast.parse(text).body
        names = frozenset(name for node in body for name in _bound_names(node))
        self.module = Scope("<module>", Span(path, 0, 0, len(self.lines) + 1, 0), None, names, [])
        for node in body:
            self._index(node, self.module, None)

    def statements(self) -> set[Statement]:
        return {statement for found in self._by_line.values() for statement in found}

    def statement_at(self, line: int, column: int | None = None) -> Statement | None:
        found = self._by_line.get(line, [])
        holding = (s for s in found if column is not None and s.span.contains(line, column))
        return next(holding, found[0] if found else None)

    def inline_columns(self, line: int) -> list[int]:
        """If the line has several operations: for each, the first column at which it is the innermost."""
        columns: dict[Span, int] = {}
        for statement in self._by_line.get(line, []):
            starts = {p.col_offset for p in statement.parts if isinstance(p, ast.expr) and p.lineno == line}
            ends = {span.end_column + 1 for span in statement.operations if span.end_line == line}
            for column in sorted(starts | ends):
                if span := statement.operation_at(line, column):
                    columns.setdefault(span, column)
        return list(columns.values()) if len(columns) > 1 else []

    def editor_column(self, line: int, column: int) -> int:
        """From a UTF-8 offset to the editor's count of UTF-16 units from 1."""
        text = self.line(line).encode()[:column].decode(errors="ignore")
        return len(text.encode("utf-16-le")) // 2 + 1

    def byte_column(self, line: int, editor_column: int) -> int:
        units = self.line(line).encode("utf-16-le")[: 2 * max(editor_column - 1, 0)]
        return len(units.decode("utf-16-le", errors="ignore").encode())

    def line(self, line: int) -> str:
        return self.lines[line - 1] if 0 < line <= len(self.lines) else ""

    def _index(self, node: ast.AST, scope: Scope, loop: Span | None) -> None:
        if isinstance(node, ast.stmt):
            whole = span_of(self.path, node)
            if isinstance(node, ast.For | ast.While):
                loop = loop or whole
            statement = Statement(node, _header_span(node, whole), scope, loop)
            scope.statements.append(statement)
            for line in range(statement.span.line, statement.span.end_line + 1):
                self._by_line.setdefault(line, []).append(statement)
            if isinstance(node, ast.Global | ast.Nonlocal):
                self.shared_names.update(node.names)
            if isinstance(node, _FUNCTIONS):
                self.function_names.add(node.name)
                scope, loop = Scope(node.name, whole, scope, _local_names(node), []), None
        for block in _BLOCKS:
            for child in getattr(node, block, ()):
                self._index(child, scope, loop)


@functools.cache
def source_of(path: str) -> Source:
    return Source(path, text_of(path))


def own_line(span: Span) -> int:
    """An operation that spans lines is shown on the line of its operator."""
    statement = statement_of(span) if span.end_line > span.line else None
    return statement.own_lines.get(span, span.line) if statement else span.line


def statement_of(span: Span) -> Statement | None:
    return source_of(span.file).statement_at(span.line, span.column)


def inner_first(node: ast.AST) -> Iterator[ast.AST]:
    """A node's syntax in evaluation order, without the blocks of a compound statement."""
    for name, value in ast.iter_fields(node):
        if not (isinstance(node, ast.stmt) and name in _BLOCKS):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from inner_first(child)
    yield node


def _has_blocks(node: ast.stmt) -> bool:
    return any(hasattr(node, block) for block in _BLOCKS)


def _is_store(part: ast.AST) -> bool:
    return isinstance(getattr(part, "ctx", None), ast.Store)


def _own_line(operation: ast.AST) -> int:
    match operation:
        case ast.Call(func=callee):
            return span_of("", callee).end_line
        case ast.BinOp(right=last) | ast.Compare(comparators=[*_, last]) | ast.Subscript(slice=last):
            return last.lineno
    return span_of("", operation).line


def _header_span(node: ast.stmt, whole: Span) -> Span:
    if not _has_blocks(node):
        return whole
    spans = [span_of("", part) for part in inner_first(node) if isinstance(part, ast.expr)]
    end = max([(whole.line, whole.column + 1), *((s.end_line, s.end_column) for s in spans)])
    return Span(whole.file, whole.line, whole.column, *end)


def _bound_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif not isinstance(node, (ast.Lambda, *COMPREHENSIONS)):
        for child in ast.iter_child_nodes(node):
            yield from _bound_names(child)


def _local_names(function: ast.FunctionDef | ast.AsyncFunctionDef) -> frozenset[str]:
    parameters = {part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)}
    assigned = {name for node in function.body for name in _bound_names(node)}
    declared = [part.names for part in ast.walk(function) if isinstance(part, ast.Global)]
    return frozenset((parameters | assigned).difference(*declared))


def position_of(span: Span) -> dict[str, object]:
    """As the editor counts."""
    source = source_of(span.file)
    return {
        "path": span.file,
        "line": span.line,
        "column": source.editor_column(span.line, span.column),
        "endLine": span.end_line,
        "endColumn": source.editor_column(span.end_line, span.end_column),
    }

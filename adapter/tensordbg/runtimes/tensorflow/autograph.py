"""AutoGraph runs a rewritten copy of the user's function. This maps the copy back, to the column."""

import ast
import functools
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from tensorflow.python.autograph.pyct import origin_info

from tensordbg.engine.engine import Engine
from tensordbg.engine.sources import OPERATIONS, Statement, inner_first, source_of, span_of
from tensordbg.graph.site import Span
from tensordbg.runtimes.patching import replaces

_SCAFFOLDING = (ast.FunctionDef, ast.Try, ast.With, ast.Raise, ast.Nonlocal, ast.Global)


def install(engine: Engine) -> None:
    create_source_map = origin_info.create_source_map
    engine.positions.generated_prefixes += ("__autograph_generated_file",)

    def note(path: str, source_map: Mapping[Any, Any]) -> None:
        if source_map:
            engine.positions.add_generated(path, Converted(path, source_map))

    @replaces(origin_info, "create_source_map")
    def create_and_note(nodes: Any, code: str, filepath: str) -> Any:
        source_map = create_source_map(nodes, code, filepath)
        engine.build_guard.call(note, filepath, source_map)
        return source_map


class Converted:
    def __init__(self, path: str, source_map: Mapping[Any, Any]) -> None:
        self._path = path
        self._origins = {place.lineno: origin.loc for place, origin in source_map.items()}
        self.original_path: str = next(iter(self._origins.values())).filename

    def original(self, span: Span) -> tuple[Span, Statement] | None:
        converted = source_of(self._path).statement_at(span.line, span.column)
        origin = converted and self._origin(converted)
        statement = converted and self._statement(converted)
        if not converted or not origin or not statement:
            return None
        # The rewriting keeps each kind of operation in order, but records only where it starts.
        ours = _operations(self._path, converted.parts, _is_users)
        # A lambda is converted alone, without the statement that it stands in.
        lambdas = [p for p in statement.parts if isinstance(p, ast.Lambda) and p.lineno == origin.lineno]
        is_lambda = (converted.single_target or "").startswith("tf__lam")
        subjects = [list(inner_first(each)) for each in lambdas] if is_lambda else [statement.parts]
        candidates = (_operations(self.original_path, parts, _is_kept) for parts in subjects)
        alike = [theirs for theirs in candidates if list(map(len, theirs)) == list(map(len, ours))]
        for kind, spans in enumerate(ours):
            if span in spans and len(alike) == 1:
                return alike[0][kind][spans.index(span)], statement
        return span_of(self.original_path, lambdas[0]) if is_lambda and lambdas else statement.span, statement

    def stopping_lines(self) -> dict[int, Statement]:
        return self._stopping_lines

    def is_helper(self, code: CodeType) -> bool:
        is_ours = code.co_name.startswith(("tf__", "<"))
        return not is_ours and code.co_name not in source_of(self.original_path).function_names

    @functools.cached_property
    def _stopping_lines(self) -> dict[int, Statement]:
        last: dict[Statement, int] = {}
        for line in sorted(self._origins):
            converted = source_of(self._path).statement_at(line)
            if converted and _does_work(converted) and (statement := self._statement(converted)):
                last[statement] = line
        return {line: s for s, line in last.items() if not isinstance(s.node, ast.FunctionDef)}

    def _origin(self, converted: Statement) -> Any:
        # A line that AutoGraph made up goes with the nearest one above that it did not.
        return next((self._origins[n] for n in range(converted.span.line, 0, -1) if n in self._origins), None)

    def _statement(self, converted: Statement) -> Statement | None:
        origin = self._origin(converted)
        return origin and source_of(self.original_path).statement_at(origin.lineno, origin.col_offset)


def _operations(path: str, parts: list[ast.AST], is_one: Callable[[ast.AST, type], bool]) -> list[list[Span]]:
    return [[span_of(path, part) for part in parts if is_one(part, kind)] for kind in OPERATIONS]


def _is_users(part: ast.AST, kind: type) -> bool:
    if kind is ast.Call:
        return isinstance(part, ast.Call) and getattr(part.func, "attr", "") == "converted_call"
    return isinstance(part, kind)


def _is_kept(part: ast.AST, kind: type) -> bool:
    return isinstance(part, kind) and not isinstance(getattr(part, "op", None), ast.Not)


def _does_work(converted: Statement) -> bool:
    is_bookkeeping = converted.scope.name.startswith(("get_state", "set_state"))
    is_flag = converted.single_target == "do_return"
    return not (is_bookkeeping or is_flag or isinstance(converted.node, _SCAFFOLDING))

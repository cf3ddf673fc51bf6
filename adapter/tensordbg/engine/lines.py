"""Judging a line before it runs: will it build a graph, and does it call the user's own code?"""

import ast
import builtins
import inspect
from collections.abc import Iterator, Mapping
from types import FrameType, ModuleType

from tensordbg.engine import snapshots
from tensordbg.engine.frameworks import Frameworks
from tensordbg.engine.names import frame_names
from tensordbg.engine.positions import Owner, Positions
from tensordbg.engine.sources import Statement
from tensordbg.graph.site import Span
from tensordbg.store.files import canonical

_UNKNOWN = object()
_NEVER_GRAPH_CODE = (ast.With, ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


class Lines:
    def __init__(self, frameworks: Frameworks, positions: Positions) -> None:
        self._frameworks = frameworks
        self._positions = positions
        # By file and first line: whether the statement made nodes when it last ran.
        self._made_nodes: dict[tuple[str, int], bool] = {}

    def learn(self, statement: Span, made_nodes: bool) -> None:
        self._made_nodes[canonical(statement.file), statement.line] = made_nodes

    def has_made_nodes(self, statement: Statement) -> bool | None:
        return self._made_nodes.get((canonical(statement.span.file), statement.span.line))

    def builds_graph(self, frame: FrameType, statement: Statement, line: int) -> bool:
        """Whether a breakpoint on the line should wait for its nodes to run."""
        if isinstance(statement.node, _NEVER_GRAPH_CODE) or not statement.operations:
            return False
        names = frame_names(frame)
        values = list(referenced_values(statement.node, statement.parts, names))
        calls = [part for part in statement.parts if isinstance(part, ast.Call)]
        callees = [_peek(call.func, names) for call in calls if call.lineno == line]
        frameworks = list(self._frameworks)
        if any(self._may_run_graph(call, names) for call in calls) or any(
            framework.runs_graphs(value) for framework in frameworks for value in values
        ):
            return False
        known = self.has_made_nodes(statement)
        if known is not None and (not known or self._frameworks.is_building()):
            return known
        known_types = (self._frameworks.of_type, self._frameworks.of_model_type)
        tensors = [value for value in values if any(find(type(value)) for find in known_types)]
        return any(map(self._frameworks.is_symbolic, values)) or any(
            framework.makes_nodes(used) for framework in frameworks for used in (*callees, *tensors)
        )

    def _may_run_graph(self, call: ast.Call, names: Mapping[str, object]) -> bool:
        method = getattr(call.func, "attr", "")
        if method != "run":
            return method == "eval"
        # A session's `run` does, and a distribution strategy's does not.
        return not any(framework.makes_nodes(_peek(call.func, names)) for framework in self._frameworks)

    def calls_user_function(self, frame: FrameType) -> bool:
        statement = self._positions.of(frame).statement
        names = frame_names(frame)
        parts = statement.parts if statement else []
        calls = (part for part in parts if isinstance(part, ast.Call) and part.lineno == frame.f_lineno)
        callees = (_peek(call.func, names) for call in calls)
        return any(
            self._positions.owner(callee.__code__.co_filename) is Owner.USER
            for callee in callees
            if inspect.isfunction(callee)
        )


def referenced_values(root: ast.AST, parts: list[ast.AST], names: Mapping[str, object]) -> Iterator[object]:
    """What the names and dotted names in some syntax hold, found without running any of it."""
    keys = {id(key) for part in parts if isinstance(part, ast.Dict) for key in part.keys}
    updated = root.target if isinstance(root, ast.AugAssign) else None
    for part in parts:
        is_read = isinstance(getattr(part, "ctx", None), ast.Load) or part is updated
        if is_read and isinstance(part, ast.Name | ast.Attribute) and id(part) not in keys:
            yield from snapshots.leaves(_peek(part, names))


def _peek(expression: ast.AST, names: Mapping[str, object]) -> object:
    if isinstance(expression, ast.Name):
        return names.get(expression.id, vars(builtins).get(expression.id, _UNKNOWN))
    if not isinstance(expression, ast.Attribute):
        return _UNKNOWN
    owner = _peek(expression.value, names)
    # Frameworks load their modules lazily. Elsewhere a property could do anything.
    read = getattr if isinstance(owner, ModuleType) else inspect.getattr_static
    return read(owner, expression.attr, _UNKNOWN)

"""Breakpoints that cannot stop for a while yet. Their runs need not go node by node."""

import ast
import functools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import CodeType

from tensordbg.engine import syntax
from tensordbg.engine.armed import Target
from tensordbg.engine.breakpoints import Breakpoint, LineBreakpoint, NameBreakpoint
from tensordbg.graph.node import Node, Program
from tensordbg.graph.site import is_expression

# Of these alone, an expression gives the same whenever its names do.
_PLAIN_SYNTAX = (ast.Name, ast.Constant, ast.Compare, ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Tuple)
_PLAIN_PARTS = (ast.cmpop, ast.operator, ast.boolop, ast.unaryop, ast.Load)
_PLAIN_VALUES = (int, float, bool, str, type(None))


def is_ruled_out(point: Breakpoint, run: int, lookup: Callable[[str], object] | None = None) -> bool:
    """Whether its condition is false all through the run. `lookup` gives names that it cannot change."""
    words = syntax.parse(point.condition or "True").words
    for code in _opening_tests(point.condition):
        names: dict[str, object] = {}
        for name in code.co_names:
            if words.get(name, name) == "run" and (name in words or not _is_scripts(point, name)):
                names[name] = run
            elif lookup and name not in words and name not in syntax.NODE_WORDS:
                try:
                    names[name] = lookup(name)
                except KeyError:
                    return False
        try:
            if any(type(each) not in _PLAIN_VALUES for each in names.values()):
                return False
            if not eval(code, {"__builtins__": {}}, names):
                return True
        except Exception:
            return False
    return False


def hits_in(program: Program, targets: Mapping[Node, Sequence[Target]]) -> Counter[int] | None:
    """By each breakpoint's identity, how often a run reaches it. None if that depends on the values."""

    def count(nodes: Sequence[Node], is_called: bool) -> Counter[int] | None:
        hits = Counter[int]()
        for node in nodes:
            if node in targets and (
                node.source or (is_called and node.site and is_expression(node.site.function))
            ):
                return None
            hits.update(id(point) for point, _ in targets.get(node, ()))
            for callee in node.callees:
                inner = count(callee.nodes, True)
                if inner is None or (inner and node.calls is None):
                    return None
                hits.update({key: each * (node.calls or 0) for key, each in inner.items()})
        return hits

    return count(program.outermost, False) if program.outermost and not program.has_dead_nodes else None


def op_test(points: Sequence[Breakpoint]) -> Callable[[str], bool] | None:
    """Which eager ops have to be seen to count the hits of all these. None: all."""
    tests: list[Callable[[str], object]] = []
    for point in points:
        if not isinstance(point, NameBreakpoint) or point.condition or not point.hits_per_run:
            return None
        # The run in which it stops is to have its whole history.
        if point.stops_within(2 * point.hits_per_run):
            return None
        if point.is_by_op:
            tests.append(point.matches_text)
        # A name ends with its op and perhaps a number. A gradient's also has its forward node's.
        elif found := re.fullmatch(
            r"(?!grad)\w{4}[^?\[]*/(?:[^?\[/]*\*)?(\w*?[A-Za-z]\w*?)(?:_\d+)?", point.wanted
        ):
            tests.append(re.compile(found[1]).search)
        else:
            return None
    return functools.cache(lambda op: any(test(op) for test in tests)) if tests else None


def _is_scripts(point: Breakpoint, name: str) -> bool:
    return isinstance(point, LineBreakpoint) and (not point.statement or point.statement.scope.sees(name))


@functools.lru_cache(maxsize=4096)
def _opening_tests(condition: str) -> list[CodeType]:
    """Of `a and b and c`, the plain ones at its start."""
    body = syntax.parse(condition or "True").tree.body  # type: ignore[attr-defined]
    tests = []
    for part in body.values if isinstance(body, ast.BoolOp) and isinstance(body.op, ast.And) else [body]:
        if not all(isinstance(each, _PLAIN_SYNTAX + _PLAIN_PARTS) for each in ast.walk(part)):
            break
        tests.append(compile(ast.Expression(part), "<condition>", "eval"))
    # The condition `False` is how to have nodes watched and never stop.
    return [each for each in tests if each.co_names]

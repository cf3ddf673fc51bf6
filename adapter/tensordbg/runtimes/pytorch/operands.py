"""Works out again what the operands of a failed expression were, and repeats nothing that has an effect."""

import ast
import copy
import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType
from typing import Any

import torch

from tensordbg.engine.members import path_of
from tensordbg.engine.names import frame_names
from tensordbg.engine.sources import span_of
from tensordbg.graph.site import Span
from tensordbg.runtimes.pytorch import mode, ops, runs, tensors

_PLAIN_FUNCTIONS = (len, int, float, abs, min, max, sum, range, tuple, list, math.sqrt)
_INDEXABLE = (torch.Tensor, list, tuple, dict, torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential)
_WITH_EFFECTS = frozenset({"backward", "manual_seed", "seed", "save", "load", "compile", "register_hook"})


class Unrepeatable(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Operand:
    text: str
    value: Any
    # Otherwise only its shape and type are right.
    is_exact: bool = True
    # Of the expression that computed it, unless it was only named.
    span: Span | None = None


def evaluate(expressions: Sequence[ast.expr], frame: FrameType, file: str) -> list[Operand]:
    """Raises `Unrepeatable`. The caller puts the random generators back."""
    operands, called = [], set[int]()
    for expression in expressions:
        if isinstance(expression, ast.List | ast.Tuple):
            operands += evaluate(expression.elts, frame, file)
            continue
        expression = expression.value if isinstance(expression, ast.Starred) else expression
        replay = _Replay(called)
        value = replay.run(expression, frame)
        span = None if path_of(expression) else span_of(file, expression)
        operands.append(Operand(ast.unparse(expression), value, replay.is_exact, span))
    return operands


class _Replay(ast.NodeTransformer):
    """Sends each call, attribute and item through a method that refuses what might have an effect."""

    def __init__(self, called: set[int]) -> None:
        self.is_exact = True
        self._called = called
        self._own_storages: set[int] = set()

    def run(self, expression: ast.expr, frame: FrameType) -> Any:
        tree = ast.fix_missing_locations(ast.Expression(self.visit(copy.deepcopy(expression))))
        try:
            with mode.Mode(self._dispatch).on_top():
                return eval(compile(tree, "<operand>", "eval"), {**frame_names(frame), "<replay>": self})
        except Exception as error:
            raise Unrepeatable from error

    def visit(self, node: ast.AST) -> Any:
        match self.generic_visit(node):
            case ast.Call(callee, args, keywords):
                return self._through("call", [callee, *args], keywords)
            case ast.Attribute(owner, name):
                return self._through("attribute", [owner, ast.Constant(name)])
            case ast.Subscript(owner, index):
                return ast.Subscript(self._through("indexable", [owner]), index, ast.Load())
            case ast.Name(name, context) if not isinstance(context, ast.Load):
                # The target of `+=` is read as well. A comprehension may use up an iterator.
                return ast.Name(name, ast.Load())
            case ast.comprehension() | ast.NamedExpr() | ast.Await() | ast.Yield() | ast.Starred():
                raise Unrepeatable
        return node

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(callee, torch.nn.Module):
            result = runs.last_results.get(id(callee))
            if result is None or id(callee) in self._called:
                raise Unrepeatable
            self._called.add(id(callee))
            self.is_exact = False
            device = next(ops.tensors_in(args), torch.empty(0)).device
            return torch.zeros(result[0], dtype=result[1], device=device)
        if not _is_pure(callee):
            raise Unrepeatable
        return callee(*args, **kwargs)

    def attribute(self, owner: Any, name: str) -> Any:
        is_property = isinstance(inspect.getattr_static(type(owner), name, None), property)
        if is_property and not isinstance(owner, torch.Tensor):
            raise Unrepeatable
        return getattr(owner, name)

    def indexable(self, owner: Any) -> Any:
        if not isinstance(owner, _INDEXABLE):
            raise Unrepeatable
        return owner

    def _through(self, method: str, args: list[ast.expr], keywords: Sequence[ast.keyword] = ()) -> ast.expr:
        return ast.Call(
            ast.Attribute(ast.Name("<replay>", ast.Load()), method, ast.Load()), args, list(keywords)
        )

    def _dispatch(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        op = ops.describe(function)
        arguments = op.named(args, kwargs)
        given = {tensors.storage_of(each) for each in ops.tensors_in(list(arguments.values()))}
        written = {tensors.storage_of(each) for each in op.written_tensors(arguments)}
        if written - self._own_storages or arguments.get("generator") is not None:
            raise Unrepeatable
        self.is_exact &= not op.is_random
        result = function(*args, **kwargs)
        self._own_storages |= {tensors.storage_of(each) for each in ops.tensors_in(result)} - given
        return result


def _is_pure(callee: Any) -> bool:
    """But for the ops that it runs, which are checked as they come."""
    if not isinstance(callee, BuiltinFunctionType | FunctionType | MethodType):
        return any(callee is each for each in _PLAIN_FUNCTIONS)
    is_torch = str(callee.__module__) in ("torch", "torch.nn.functional", "torch.functional", "torch._C._nn")
    is_method = isinstance(getattr(callee, "__self__", None), torch.Tensor)
    has_effect = callee.__name__ in _WITH_EFFECTS or callee.__name__.startswith("set_")
    return callee in _PLAIN_FUNCTIONS or ((is_torch or is_method) and not has_effect)

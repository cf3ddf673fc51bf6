"""Finds the op that raised an error, and its inputs, from the frames that the error has left.

Watching every op in case one fails would slow each step and change some results.
"""

import ast
import dis
import os
from collections.abc import Iterator
from types import BuiltinFunctionType, FrameType

import torch

from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure
from tensordbg.engine.origins import arguments_of, raising_frames
from tensordbg.engine.positions import Owner
from tensordbg.engine.sources import OPERATIONS, span_of, statement_of
from tensordbg.graph.run import Tensor
from tensordbg.graph.site import Place, Role
from tensordbg.runtimes.pytorch import ops, tensors
from tensordbg.runtimes.pytorch.memory import Memory
from tensordbg.runtimes.pytorch.operands import Operand, Unrepeatable, evaluate
from tensordbg.runtimes.pytorch.paths import Paths

_FUNCTIONS = ("torch.nn.functional", "torch.functional", "torch._tensor")
_OPERATORS = {"Mult": "mul", "MatMult": "matmul", "NotEq": "ne", "LtE": "le", "GtE": "ge", "USub": "neg"}
_TORCH = os.path.join(os.path.dirname(torch.__file__), "")


def examine(engine: Engine, error: BaseException) -> Failure | None:
    kinds = (RuntimeError, ValueError, IndexError, AssertionError)
    if not isinstance(error, kinds) or error.__traceback__ is None:
        return None
    frames = raising_frames(error.__traceback__)
    try:
        op, operands = _failed_call(engine, frames)
    except Unrepeatable:
        return None
    given = [(each, tensor) for each in operands for tensor in ops.tensors_in(each.value)]
    if not given:
        return None
    watch = engine.thread.eager or engine.unwatched_eager_run()
    capture, paths, inputs = engine.origins.capture(frames), Paths.of(watch), []
    with tensors.unseen():
        attempt = watch.begin(op, capture=capture, scope=paths.scope(capture))
        for operand, value in given:
            value = tensors.unwrap(value)[0]
            name = paths.weight(value) or operand.text
            tensor = (
                Memory.of(watch).find(name, value)
                if operand.is_exact
                else Tensor(name, tensors.spec_of(value))
            )
            if (
                operand.span
                and not tensor.producer
                and engine.positions.owner(operand.span.file) is Owner.USER
            ):
                watch.stand_in(tensor, "computed", Place(operand.span, "", Role.USER))
            inputs.append(tensor)
    failure = Failure(watch, watch.fail(attempt, inputs))
    if watch is not engine.thread.eager:
        engine.origins.moments.forget()
    return failure


def _failed_call(engine: Engine, frames: dict[FrameType, int]) -> tuple[str, list[Operand]]:
    """Raises `Unrepeatable` if it was not PyTorch's, or if its inputs cannot be known."""
    inner = []
    for frame in frames:
        if engine.positions.owner(frame.f_code.co_filename) is not Owner.HIDDEN:
            break
        inner += [frame] * frame.f_code.co_filename.startswith(_TORCH)
    for frame in reversed(inner):
        if frame.f_globals["__name__"] in _FUNCTIONS and (found := list(_parameters(frame))):
            if frame.f_code.co_name == "backward":
                raise Unrepeatable
            return frame.f_code.co_name.strip("_"), found
    frame = next(f for f in frames if not engine.host.is_own_file(f.f_code.co_filename))
    if not dis.opname[frame.f_code.co_code[frames[frame]]].startswith(("RAISE", "RERAISE")):
        return _failed_expression(engine, frame, frames[frame])
    if inner and isinstance(layer := frame.f_locals.get("self"), torch.nn.Module):
        return type(layer).__name__, list(_parameters(frame))
    raise Unrepeatable


def _parameters(frame: FrameType) -> Iterator[Operand]:
    for name, value in arguments_of(frame).items():
        if ops.has_tensors(value):
            yield Operand(name, value)


def _failed_expression(engine: Engine, frame: FrameType, instruction: int) -> tuple[str, list[Operand]]:
    span = engine.positions.of(frame, instruction).place.span
    statement = statement_of(span)
    parts = (part for part in statement.parts if isinstance(part, OPERATIONS)) if statement else ()
    failed = next((p for p in parts if statement and span_of(span.file, p) == statement.snap(span)), None)

    def values(*expressions: ast.expr) -> list[Operand]:
        return evaluate(expressions, frame, span.file)

    match failed:
        case ast.Call(func=callee, args=args, keywords=keywords):
            arguments = [*args, *(keyword.value for keyword in keywords)]
            owner = values(callee.value)[0] if isinstance(callee, ast.Attribute) else None
            if owner and isinstance(callee, ast.Attribute) and isinstance(owner.value, torch.Tensor):
                return callee.attr, [owner, *values(*arguments)]
            function = values(callee)[0].value
            if isinstance(function, BuiltinFunctionType) and str(function.__module__).startswith("torch"):
                return function.__name__, values(*arguments)
        case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right) | ast.Compare(left, [op], [right]):
            name = type(op).__name__
            return _OPERATORS.get(name, name.lower()) + "_" * isinstance(failed, ast.AugAssign), values(
                left, right
            )
        case ast.Subscript(owner, index, context) if isinstance(values(owner)[0].value, torch.Tensor):
            if isinstance(context, ast.Store) and statement and isinstance(statement.node, ast.Assign):
                return "index_put_", values(owner, index, statement.node.value)
            return "index", values(owner, index)
    raise Unrepeatable

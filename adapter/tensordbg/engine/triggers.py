"""Whether a breakpoint that has reached its node stops there: conditions, hit counts, logpoints."""

import re
from typing import TYPE_CHECKING

from tensordbg.engine.breakpoints import LOG_FIELD, Breakpoint
from tensordbg.engine.expressions import Context
from tensordbg.graph.run import Tensor
from tensordbg.tensors.lazy import np
from tensordbg.tensors.text import summary

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

_OUT = re.compile(r"\$?out(\[\d+\])?")


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def holds(point: Breakpoint, context: Context) -> bool:
    """Raises what the condition raises."""
    return not point.condition or bool(context.compute(point.condition))


def fires(point: Breakpoint, context: Context, engine: "Engine") -> bool:
    host = engine.host
    try:
        if not holds(point, context):
            return False
    except (Exception, SystemExit) as error:
        if point.condition_has_failed:
            return False
        point.condition_has_failed = True
        host.say(
            f"The condition {point.condition!r} of the breakpoint {point} failed with "
            f"{describe_error(error)}\nStopping this once; from now on a failure counts as false."
        )
        return True
    if not point.count_hit():
        return False
    if point.sink:
        point.sink(context)
    elif point.log_message:
        host.log(LOG_FIELD.sub(lambda field: _field_text(field, context, engine), point.log_message))
    return not point.log_message


def _field_text(field: re.Match[str], context: Context, engine: "Engine") -> str:
    try:
        value = context.evaluate(field[1])
        if field[2]:
            _save(field[1].strip(), value, context, engine)
        is_tensor = context.values.is_tensor_type(type(value))
        return summary(context.values.view(value)) if is_tensor else str(value)
    except Exception as error:
        return f"<{describe_error(error)}>"


def _save(expression: str, value: object, context: Context, engine: "Engine") -> None:
    values, subject = context.values, context.subject
    assert subject
    if isinstance(value, tuple | list) and all(values.is_tensor_type(type(each)) for each in value):
        for position, each in enumerate(value):
            _save(f"{expression}[{position}]", each, context, engine)
        return
    if not isinstance(value, Tensor):
        value = value if values.is_tensor_type(type(value)) else np.asarray(values.operand(value))
        value = Tensor(expression, values.view(value).spec, value)
    if value.is_kept:
        label = (
            value.name if value in subject.execution.outputs and _OUT.fullmatch(expression) else expression
        )
        engine.recorder.log(label, value, subject.run.number, subject.execution.node)

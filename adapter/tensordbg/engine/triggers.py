"""Whether a breakpoint that has reached its node stops there: conditions, hit counts, logpoints."""

import re

from tensordbg.engine.breakpoints import LOG_FIELD, Breakpoint
from tensordbg.engine.expressions import Context
from tensordbg.engine.ports import Host
from tensordbg.tensors.text import summary


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def holds(point: Breakpoint, context: Context) -> bool:
    """Raises what the condition raises."""
    return not point.condition or bool(context.compute(point.condition))


def fires(point: Breakpoint, context: Context, host: Host) -> bool:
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
    if point.log_message:
        host.log(LOG_FIELD.sub(lambda field: _field_text(field, context), point.log_message))
    return not point.log_message


def _field_text(field: re.Match[str], context: Context) -> str:
    try:
        value = context.evaluate(field[1])
        is_tensor = context.values.is_tensor_type(type(value))
        return summary(context.values.view(value)) if is_tensor else str(value)
    except Exception as error:
        return f"<{describe_error(error)}>"

"""Whether a NaN or Inf that has got somewhere does harm there."""

import re
from dataclasses import dataclass
from typing import Literal

from tensordbg.checks.blame import Blame, Cause, Verdict
from tensordbg.graph.run import Execution, Tensor

# The files of libraries' loss scalers.
_SCALER = re.compile(r"(dynamic|loss)_scale\w*\.py$")


@dataclass(frozen=True, slots=True)
class Harm:
    # "state" is a variable that may or may not be a weight. "summed" is a result, unless it is a gradient.
    kind: Literal["loss", "gradient", "weight", "state", "result", "summed"]
    text: str


LOSS = Harm("loss", "the loss")
GRADIENT = Harm("gradient", "a gradient that is applied")
WEIGHTS = Harm("weight", "the weights")
HOST = Harm("result", "a value that the script reads")
SENT = Harm("result", "a value that is sent to other ranks")
SUMMED = Harm("summed", SENT.text)


def weigh(blame: Blame, tensor: Tensor, harm: Harm, is_scaling: bool) -> tuple[Verdict | None, Harm | None]:
    """What to blame, and the harm that it does, if any."""
    verdict = blame.judge(tensor)
    if verdict is None or verdict.cause is Cause.SPOILED:
        return verdict, None
    executions = verdict.executions
    is_gradient = any(each.node.origin.pass_ != "forward" for each in executions)
    if harm.kind != "loss" and (length := _length_to_loss(executions)):
        verdict, harm = (
            Verdict(verdict.cause, verdict.first, verdict.path[:length], verdict.remark, verdict.may_be_data),
            LOSS,
        )
    if verdict.cause is Cause.PURPOSE:
        is_misused = harm is LOSS or any(each.node.origin.pass_ == "backward" for each in executions)
        return (blame.misused(verdict), harm) if is_misused else (verdict, None)
    if harm.kind == "summed" and is_gradient:
        return verdict, None
    if harm.kind == "result" and is_gradient and (is_scaling or any(map(_is_scalers, executions))):
        return verdict, None
    return verdict, None if harm.kind == "state" and not is_gradient else harm


def _length_to_loss(executions: list[Execution]) -> int:
    """In a compiled run, the loss is the last scalar that has a gradient node."""
    length = 0
    for count, execution in enumerate(executions, 1):
        if execution.node.origin.pass_ != "forward":
            break
        if not all(each.spec.shape == () for each in execution.outputs[:1]):
            length = 0
        elif execution.run and execution.node.key in execution.run.differentiated:
            length = count
    return length


def _is_scalers(execution: Execution) -> bool:
    return any(_SCALER.search(place.span.file) for place in execution.node.origin.stack)

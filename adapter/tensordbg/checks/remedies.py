"""What usually mends an op that has given NaN or Inf."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from tensordbg.checks.blame import Cause, Verdict
from tensordbg.checks.spots import Spot, Spots

DISCARDED = (
    "That result is discarded, but its gradient is not, and 0 times NaN or Inf is NaN. "
    "Make the input safe with a second `where`, before this op."
)
_EPSILON = "Add a small epsilon to {}, or clamp it away from 0."
_ROOT = "A square root has no slope at 0. Add a small epsilon under the root."
_LOG = "Use log_softmax, log_sigmoid or a loss that takes logits, or clamp the input away from 0."
_MASKED_ROW = "Every entry of a row is masked. Leave one unmasked, or mask with a large finite number."
_MASK = "The Inf is there on purpose. Select with `where`, or mask with a large finite number."
_OVERFLOW = "The values have grown too large. Lower the learning rate, or clip the gradients."
_HALF = "float16 ends at 65504. Compute this in float32 or bfloat16."


class _Remedy(NamedTuple):
    # A pattern for the op's name, in lower case and without underscores.
    ops: str
    text: str
    applies: Callable[[Spots, Spot], bool] = lambda spots, spot: True


def _is_inf(spots: Spots, spot: Spot) -> bool:
    return not spots.is_nan(spot)


def _is_inf_of_large_base(spots: Spots, spot: Spot) -> bool:
    inputs = spot.tensor.producer.inputs if spot.tensor.producer else ()
    base = spots.aligned(inputs[0], spot) if inputs else None
    return _is_inf(spots, spot) and base is not None and abs(spots.value(base)) > 1


def _is_inf_in_float16(spots: Spots, spot: Spot) -> bool:
    return _is_inf(spots, spot) and spot.tensor.spec.dtype == "float16"


# The first that fits is given.
_FORWARD = [
    _Remedy("log(2|10|1p)?|xlogy", _LOG),
    _Remedy("(real|true)?div(ide)?|reciprocal|inv", _EPSILON.format("the divisor")),
    _Remedy("r?sqrt", "Clamp the input at a small positive number."),
    _Remedy("exp(2|m1)?|sinh|cosh", "Subtract the maximum first, or use logsumexp, softplus or softmax."),
    _Remedy("a(rc)?(sin|cos|tanh)", "Rounding can take the input past 1. Clamp it to just inside [-1, 1]."),
    _Remedy("pow(er)?", _OVERFLOW, _is_inf_of_large_base),
    _Remedy("pow(er)?", "A negative base needs a whole exponent, and 0 a positive one."),
    _Remedy("(std|var)(mean)?", "It needs two samples. Drop a last batch of one, or set correction=0."),
    _Remedy("mean", _OVERFLOW, _is_inf),
    _Remedy("mean", "The mean of no elements is NaN. Divide the sum by at least 1."),
    _Remedy(
        "(linalg)?cholesky(ex)?",
        "Add a small multiple of the identity, to keep the matrix positive definite.",
    ),
    _Remedy(".*", _HALF, _is_inf_in_float16),
]
_BACKWARD = [
    _Remedy("r?sqrt|pow(er)?|std|(linalg)?(vector)?norm|euclideannorm|hypot|cdist(forward)?", _ROOT),
    _Remedy(
        "a(rc)?(sin|cos|cosh)", "The slope is infinite at 1 and -1. Clamp the input to just inside them."
    ),
    _Remedy(
        "a(rc)?tan2|angle", "There is no slope at the origin. Add a small epsilon to the second argument."
    ),
    _Remedy("log(2|10)?|(real|true)?div(ide)?|reciprocal", _EPSILON.format("the input")),
    _Remedy(".*", _HALF, _is_inf_in_float16),
]


def usual(spots: Spots, verdict: Verdict) -> list[str]:
    spot, origin = verdict.path[0], verdict.executions[0].node.origin
    op = (origin.forward or origin).op.lower().replace("_", "")
    if verdict.cause is Cause.MISUSED:
        given = (spots.aligned(each, spot) for each in verdict.executions[0].inputs)
        is_masked = spots.is_nan(spot) and any(each and spots.value(each).real == -math.inf for each in given)
        return [_MASKED_ROW if "softmax" in op and is_masked else _MASK]
    table = _BACKWARD if origin.forward else _FORWARD
    return [each.text for each in table if re.fullmatch(each.ops, op) and each.applies(spots, spot)][:1]

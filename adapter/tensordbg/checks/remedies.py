"""What usually mends an op that has given NaN or Inf."""

import math
import re

from tensordbg.checks.blame import Cause, Verdict
from tensordbg.checks.spots import Spots

DISCARDED = (
    "That result is discarded, but its gradient is not, and 0 times NaN or Inf is NaN. "
    "Make the input safe with a second `where`, before this op."
)
_EPSILON = "Add a small epsilon to {}, or clamp it away from 0."
_ROOT = "A square root has no slope at 0. Add a small epsilon under the root."
_LOG = "Use log_softmax, log_sigmoid or a loss that takes logits, or clamp the input away from 0."
# By the op's name, in lower case and without underscores.
_FORWARD = {
    "log(2|10|1p)?|xlogy": _LOG,
    "(real|true)?div(ide)?|reciprocal|inv": _EPSILON.format("the divisor"),
    "r?sqrt": "Clamp the input at a small positive number.",
    "exp(2|m1)?|sinh|cosh": "Subtract the maximum first, or use logsumexp, softplus or softmax.",
    "a(rc)?(sin|cos|tanh)": "Rounding can take the input past 1. Clamp it to just inside [-1, 1].",
    "pow(er)?": "A negative base needs a whole exponent, and 0 a positive one.",
    "(std|var)(mean)?": "It needs two samples. Drop a last batch of one, or set correction=0.",
    "mean": "The mean of no elements is NaN. Divide the sum by at least 1.",
    "(linalg)?cholesky(ex)?": "Add a small multiple of the identity, to keep the matrix positive definite.",
}
_BACKWARD = {
    "r?sqrt|pow(er)?|std|(linalg)?(vector)?norm|euclideannorm|hypot|cdist(forward)?": _ROOT,
    "a(rc)?(sin|cos|cosh)": "The slope is infinite at 1 and -1. Clamp the input to just inside them.",
    "a(rc)?tan2|angle": "There is no slope at the origin. Add a small epsilon to the second argument.",
    "log(2|10)?|(real|true)?div(ide)?|reciprocal": _EPSILON.format("the input"),
}
_MASKED_ROW = "Every entry of a row is masked. Leave one unmasked, or mask with a large finite number."
_MASK = "The Inf is there on purpose. Select with `where`, or mask with a large finite number."
_OVERFLOW = "The values have grown too large. Lower the learning rate, or clip the gradients."
_HALF = "float16 ends at 65504. Compute this in float32 or bfloat16."


def usual(spots: Spots, verdict: Verdict) -> list[str]:
    spot, origin = verdict.path[0], verdict.executions[0].node.origin
    op = (origin.forward or origin).op.lower().replace("_", "")
    if verdict.cause is Cause.MISUSED:
        given = (spots.aligned(each, spot) for each in verdict.executions[0].inputs)
        is_masked = spots.is_nan(spot) and any(each and spots.value(each).real == -math.inf for each in given)
        return [_MASKED_ROW if "softmax" in op and is_masked else _MASK]
    if not origin.forward and op == "mean" and not spots.is_nan(spot):
        return [_OVERFLOW]
    if not origin.forward and op in ("pow", "power") and not spots.is_nan(spot):
        base = spots.aligned(verdict.executions[0].inputs[0], spot) if verdict.executions[0].inputs else None
        if base and abs(spots.value(base)) > 1:
            return [_OVERFLOW]
    table = _BACKWARD if origin.forward else _FORWARD
    found = [text for pattern, text in table.items() if re.fullmatch(pattern, op)]
    return found or [_HALF] * (spot.tensor.spec.dtype == "float16" and not spots.is_nan(spot))

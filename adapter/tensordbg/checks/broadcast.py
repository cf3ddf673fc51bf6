"""`(N,)` meets `(N,1)` and gives `(N,N)`, and neither was given its axis for that."""

import re

from tensordbg.checks.finding import Finding
from tensordbg.graph.run import Execution, Tensor
from tensordbg.graph.site import Place

_PAIRWISE = re.compile(
    r"(add|addv2|r?sub(tract)?|mul(tiply)?|(real|true)?div(ide)?|pow(er)?|squareddifference|max(imum)?|min(imum)?"
    r"|eq(ual)?|ne|notequal|[lg][te]|(less|greater)(equal)?|xlogy|(mse|l1|smoothl1|huber)loss)"
)
_SPREADING = frozenset({"expand", "broadcast_in_dim", "BroadcastTo"})
_GIVING_AXES = _SPREADING | {"unsqueeze", "view", "reshape", "ExpandDims", "Reshape", "StridedSlice"}


def examine(execution: Execution) -> Finding | None:
    node = execution.node
    if len(execution.inputs) != 2 or node.origin.pass_ != "forward":
        return None
    if not _PAIRWISE.fullmatch(node.op.lower().replace("_", "")):
        return None
    operands = {each.spec.shape: each for each in (_as_written(t, execution) for t in execution.inputs)}
    size = next((shape[0] for shape in operands if shape), 1)
    if size == 1 or operands.keys() != {(size,), (size, 1)} or _was_given_axis(operands[size, 1], node.site):
        return None
    a, b = (each.spec for each in operands.values())
    summary = f"{node.op} of {a} and {b} works on all {size} by {size} pairs of their elements"
    remedy = "Squeeze the column or give the other its axis. If all pairs are meant, write [:, None] here."
    return Finding("broadcast", execution, summary, [remedy])


def _as_written(tensor: Tensor, consumer: Execution) -> Tensor:
    """Before the framework spread it out, within the same call."""
    site = consumer.node.site
    while (maker := tensor.producer) and maker.node.op in _SPREADING and maker.inputs:
        if not (site and maker.node.site and maker.node.site.span == site.span):
            break
        tensor = maker.inputs[0]
    return tensor


def _was_given_axis(column: Tensor, site: Place | None) -> bool:
    """In the same function, with nothing since that works on more than the one column."""
    while (maker := column.producer) and maker.inputs and not maker.node.source:
        there, given = maker.node.site, [each for each in maker.inputs if each.spec.shape != ()]
        if not (site and there and (there.span.file, there.function) == (site.span.file, site.function)):
            return False
        is_kept_axis = any(maker.node.attributes().get(name) for name in ("keepdim", "keep_dims"))
        shape = given[0].spec.shape or () if given else ()
        if maker.node.op in _GIVING_AXES or is_kept_axis or _is_reduction(maker):
            # A slice of a column is a column still.
            return shape[1:] != (1,)
        if not given or any(each.spec.shape != column.spec.shape for each in given):
            return False
        column = given[0]
    return False


def _is_reduction(execution: Execution) -> bool:
    return bool(re.fullmatch(r"(reduce_)?(sum|mean|max|min|prod|norm)", execution.node.op.lower()))

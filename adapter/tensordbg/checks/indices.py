"""An index out of range that raises no error."""

from typing import NamedTuple

from tensordbg.checks.explanation import counted_from
from tensordbg.checks.finding import Finding
from tensordbg.graph.run import Execution
from tensordbg.tensors.lazy import Array, np

# They mean "no class", in `one_hot` and in the losses that have an `ignore_index`.
SENTINELS = (-1, -100)


class Lookup(NamedTuple):
    """The indices that an op uses for one axis."""

    indices: Array
    highest: int
    # What becomes of one out of range, such as "clamped".
    fate: str
    sentinels: tuple[int, ...] = ()


def examine(execution: Execution) -> Finding | None:
    node = execution.node
    if not node.lookups or node.origin.pass_ == "backward" or not all(t.is_kept for t in execution.inputs):
        return None
    for indices, highest, fate, sentinels in node.lookups([each.value for each in execution.inputs]):
        bad = np.flatnonzero(((indices < 0) | (indices > highest)) & ~np.isin(indices, sentinels))
        if bad.size:
            where = counted_from(bad.size, indices.shape, bad[0], bad[0]) if indices.size > 1 else ""
            what = f"{node.op} has the index {indices.flat[bad[0]]} where {highest} is the highest"
            return Finding("index", execution, f"{what}{where}; it is {fate} without an error")
    return None

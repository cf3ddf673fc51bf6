"""A verdict on a NaN or Inf, in words."""

import itertools
import re
from collections.abc import Iterator

from tensordbg.checks import remedies
from tensordbg.checks.blame import Blame, Cause, Verdict
from tensordbg.checks.finding import Finding
from tensordbg.checks.harm import Harm
from tensordbg.checks.spots import Spot, Spots, is_inexact
from tensordbg.graph.run import Execution, Tensor
from tensordbg.tensors.lazy import np

_MOST_OPS = 6
_PLUMBING = frozenset({"Identity", "IdentityN", "ReadVariableOp", "Placeholder", "argument"})
# An input of theirs that is as large as the output is still not read element by element.
_MIXING = (
    "matmul",
    "mm",
    "dot",
    "conv",
    "einsum",
    "linear",
    "softmax",
    "norm",
    "cum",
    "chol",
    "inv",
    "solve",
)


def explain(blame: Blame, verdict: Verdict, harm: Harm) -> Finding:
    culprit, *path = verdict.executions
    first, spots = verdict.first or verdict.path[0], blame.spots
    notes = [verdict.remark] * bool(verdict.remark)
    if verdict.cause is Cause.DATA:
        what, notes = _data(spots, first, culprit), ["No node that tensordbg can see made it."]
    elif verdict.cause is Cause.UNKNOWN:
        what = f"{_name(spots, first)} comes out of {culprit.node.name}{extent(spots, first)}"
        notes = [f"The node to blame is not known, because {verdict.remark}."]
    else:
        forward = blame.forward_of(culprit)
        what = computed(spots, first, forward)
        notes += _discarded(blame, culprit, path) or remedies.usual(spots, verdict)
    return Finding(
        "nonfinite",
        culprit,
        f"{what}{_replica(verdict)}; reaches {harm.text}{_route(path)}",
        notes,
        path,
        verdict.cause is Cause.DATA,
    )


def computed(spots: Spots, spot: Spot, forward: Execution | None) -> str:
    """Such as "log of 0 gives -Inf in 3 of 64 elements, first at [5, 2]"."""
    execution = spot.tensor.producer
    assert execution
    origin, result = execution.node.origin, f"{_name(spots, spot)}{extent(spots, spot)}"
    if origin.forward:
        at = _operands(spots, forward, spot) if forward else ""
        # Later nodes of the derivative may change the sign.
        kind = "NaN" if spots.is_nan(spot) else "infinite"
        return f"the gradient of {origin.forward.op}{at and f' at {at}'} is {kind}{extent(spots, spot)}"
    given = _operands(spots, execution, spot) or _wholes(spots, execution)
    return f"{origin.op}{given and f' of {given}'} gives {result}"


def extent(spots: Spots, spot: Spot) -> str:
    elements = spots.elements(spot.tensor)
    if elements is None or elements.size == 1:
        return ""
    return counted_from(spots.bad(spot.tensor).size, elements.shape, spot.offset, spots.bad(spot.tensor)[0])


def counted_from(count: int, shape: tuple[int, ...], offset: int, first: int) -> str:
    index = ", ".join(map(str, np.unravel_index(offset, shape)))
    # The first may be a harmless one.
    return (
        f" in {count} of {int(np.prod(shape))} elements, {'first' if offset == first else 'one'} at [{index}]"
    )


def _number(value: complex) -> str:
    if np.isfinite(value):
        return f"{value if value.imag else value.real + 0.0:.4g}"
    return "NaN" if np.isnan(value) else "-Inf" if value.real < 0 else "Inf"


def _name(spots: Spots, spot: Spot) -> str:
    return _number(spots.value(spot)) if spot.tensor.is_kept else "NaN or Inf"


def _floats(execution: Execution) -> list[Tensor]:
    return [each for each in execution.inputs if is_inexact(each)]


def _operands(spots: Spots, execution: Execution, spot: Spot) -> str:
    """The values at that element, if the op works element by element."""
    op = execution.node.op.lower()
    is_mixing = execution is spot.tensor.producer and any(word in op for word in _MIXING)
    found = [spots.aligned(each, spot) for each in _floats(execution)]
    return "" if is_mixing or not all(found) else " and ".join(_number(spots.value(s)) for s in found if s)


def _wholes(spots: Spots, execution: Execution) -> str:
    def describe(tensor: Tensor) -> str:
        elements = spots.elements(tensor)
        if elements is None or not elements.size:
            return str(tensor.spec)
        if elements.size == 1:
            return f"{tensor.spec} {_number(spots.value(Spot(tensor, 0)))}"
        if spots.bad(tensor).size:
            return f"{tensor.spec} with {_name(spots, spots.samples(tensor, 1)[0])}"
        return f"{tensor.spec} up to {_number(complex(np.abs(elements).max()))}"

    return " and ".join(map(describe, _floats(execution)[:3]))


def _data(spots: Spots, spot: Spot, consumer: Execution) -> str:
    elements, name = spots.elements(spot.tensor), spot.tensor.name.removesuffix(":0")
    row = (
        f", in row {spot.offset * len(elements) // elements.size}"
        if elements is not None and elements.size > 1
        else ""
    )
    is_unnamed = re.fullmatch(r"input \d+|constant|self|", name)
    what = f"an input of {consumer.node.op}" if is_unnamed else f"the input {name}"
    if re.search("IteratorGetNext|OptionalGetValue", name):
        what = "the iterator's batch"
    elif consumer.run and consumer.run.title == "Dataset.map":
        what = "the data that the pipeline maps"
    return f"{what} holds {_name(spots, spot)}{extent(spots, spot)}{row}"


def _replica(verdict: Verdict) -> str:
    """Data belongs to the replica that takes it."""
    nodes = verdict.executions if verdict.cause is Cause.DATA else verdict.executions[:1]
    replicas = (each.replica for each in nodes)
    return next((f", on replica {each}" for each in replicas if each is not None), "")


def _route(path: list[Execution]) -> str:
    def steps() -> Iterator[str]:
        for execution in path:
            origin = execution.node.origin
            if origin.pass_ != "forward":
                yield "the backward pass" if origin.pass_ == "backward" else "the optimizer"
            elif origin.op not in _PLUMBING:
                yield origin.op

    ops = [op for op, _ in itertools.groupby(steps())]
    ops = ops if len(ops) <= _MOST_OPS else [*ops[:3], f"{len(ops) - 5} more", *ops[-2:]]
    return f" through {', '.join(ops)}" if ops else ""


def _discarded(blame: Blame, culprit: Execution, path: list[Execution]) -> list[str]:
    """For a forward node that does its harm through a gradient alone."""
    passes = [each.node.origin.pass_ for each in path]
    if culprit.node.origin.pass_ != "forward" or "backward" not in passes or not culprit.run:
        is_eager_case = culprit.node.origin.pass_ == "forward" and "backward" in passes
        return [remedies.DISCARDED] * is_eager_case
    spoiled = {each for each in culprit.outputs if blame.spots.bad(each).size}
    unused = set(spoiled)
    for execution in itertools.islice(culprit.run.executions, culprit.index + 1, None):
        if execution.node.origin.pass_ == "forward" and not spoiled.isdisjoint(execution.inputs):
            bad = {each for each in execution.outputs if blame.spots.bad(each).size}
            spoiled, unused = spoiled | bad, (unused - set(execution.inputs)) | bad
    return [] if unused else [remedies.DISCARDED]

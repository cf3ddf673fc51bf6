"""Follows one NaN or Inf back to the node that is to blame for it."""

import enum
import itertools
import math
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace

from tensordbg.checks.spots import Read, Spot, Spots
from tensordbg.graph.run import Execution, Tensor, Unreproduced
from tensordbg.tensors.lazy import np

# They hand on what is stored.
_STORED = frozenset({"Const", "ReadVariableOp", "VariableV2", "get"})
_SLICES = re.compile(r"slice|split|narrow|^select$|unbind|unpack", re.IGNORECASE)
_CONTAINERS = re.compile(r"TensorList|TensorArray|Stack(Push|Pop)|Optional")
_MOST_SAMPLES = 256


class Cause(enum.Enum):
    # By the first node of the path, from finite values.
    COMPUTED = enum.auto()
    # The same, in what a forward node set aside for its derivative.
    FACTOR = enum.auto()
    # An Inf that is a literal, a fill or a mask.
    PURPOSE = enum.auto()
    # The first node made NaN of such an Inf, or brought it into the loss.
    MISUSED = enum.auto()
    DATA = enum.auto()
    # It comes out of the first node, which cannot be seen into.
    UNKNOWN = enum.auto()
    # Another rank has sent it, and answers for it.
    RECEIVED = enum.auto()
    # It follows from a finding that has been made.
    SPOILED = enum.auto()


@dataclass(frozen=True, slots=True)
class Verdict:
    cause: Cause
    # Where the bad element was first, and then each node's that it passed.
    first: Spot | None = None
    path: tuple[Spot, ...] = ()
    remark: str = ""
    # An Inf that was given, and does not look like a mask.
    may_be_data: bool = False

    @property
    def executions(self) -> list[Execution]:
        return [spot.tensor.producer for spot in self.path if spot.tensor.producer]

    def through(self, spot: Spot) -> "Verdict":
        return replace(self, path=(*self.path, spot))


class Blame:
    def __init__(self, read: Read, forward_of: Callable[[Execution], Execution | None]) -> None:
        self.spots = Spots(read)
        self.forward_of = forward_of
        self._known: dict[Spot, Verdict] = {}

    def judge(self, tensor: Tensor) -> Verdict | None:
        """It is on purpose only if that holds for all its bad elements. None if it has none."""
        verdict = None
        for spot in self._spots_to_try(tensor):
            verdict = self.trace(spot)
            if verdict.cause is not Cause.PURPOSE:
                break
            if verdict.may_be_data and verdict.first and self._differ(verdict.first, spot):
                return replace(verdict, cause=Cause.DATA)
        return verdict

    def trace(self, spot: Spot) -> Verdict:
        # A path may be longer than Python's stack.
        waiting, verdict = [(spot, self._follow(spot))], None
        while waiting:
            try:
                wanted = waiting[-1][1].send(verdict)  # type: ignore[arg-type]
                if (verdict := self._known.get(wanted)) is None:
                    # Until it is known. This ends a trail that has come round to itself.
                    self._known[wanted] = Verdict(Cause.UNKNOWN, wanted, (wanted,), "its trail is a circle")
                    waiting.append((wanted, self._follow(wanted)))
            except StopIteration as end:
                verdict = self._known[waiting.pop()[0]] = end.value
        assert verdict
        return verdict

    def misused(self, verdict: Verdict) -> Verdict:
        """For an Inf on purpose that has reached the loss: the first node to pick it out or sum it."""
        if verdict.may_be_data or not verdict.path:
            return replace(verdict, cause=Cause.DATA)
        picking = (n for n, spot in enumerate(verdict.path) if self._picks(spot))
        # Otherwise it has been alone since a slice, or all along.
        alone = (n for n, spot in enumerate(verdict.path) if set(spot.tensor.spec.shape or ()) <= {1})
        start = next(itertools.chain(picking, alone), len(verdict.path) - 1)
        return Verdict(Cause.MISUSED, verdict.path[start], verdict.path[start:])

    def _picks(self, spot: Spot) -> bool:
        maker, elements = spot.tensor.producer, self.spots.elements(spot.tensor)
        if maker is None or elements is None or _SLICES.search(maker.node.op):
            return False
        given = (self.spots.elements(each) for each in maker.inputs if self.spots.bad(each).size)
        return any(each is not None and each.size > elements.size for each in given)

    def _differ(self, a: Spot, b: Spot) -> bool:
        return self.spots.value(a) != self.spots.value(b)

    def _spots_to_try(self, tensor: Tensor) -> Iterator[Spot]:
        yield from self.spots.samples(tensor, 1)
        # By now, every call on the way has been opened.
        if self._may_be_computed(tensor):
            yield from self.spots.samples(tensor, _MOST_SAMPLES)

    def _may_be_computed(self, tensor: Tensor) -> bool:
        waiting, seen = [tensor], {tensor}
        while waiting:
            tensor = waiting.pop()
            given = (
                tensor.source.tensors if tensor.source else tensor.producer.inputs if tensor.producer else ()
            )
            bad = [each for each in given if self.spots.bad(each).size]
            if tensor.producer and not (tensor.source or tensor.verdict or _is_given(tensor)):
                count, most = self.spots.bad(tensor).size, sum(self._spread(each, tensor) for each in bad)
                if count > most and not _has_literal(tensor.producer):
                    return True
            waiting += set(bad) - seen
            seen.update(bad)
        return False

    def _spread(self, given: Tensor, result: Tensor) -> int:
        """How many of the result's elements the input's bad ones account for."""
        ours, theirs = self.spots.elements(given), self.spots.elements(result)
        assert ours is not None and theirs is not None
        return int(self.spots.bad(given).size * max(theirs.size // ours.size, 1))

    def _follow(self, spot: Spot) -> Generator[Spot, Verdict, Verdict]:
        tensor, producer = spot.tensor, spot.tensor.producer
        if isinstance(tensor.verdict, Verdict):
            return tensor.verdict
        reason = _unfold(producer) if producer and not tensor.source else ""
        for inner in tensor.source.locate(spot.offset) if tensor.source else ():
            if inner[0].verdict or not inner[0].is_kept or self.spots.is_bad(Spot(*inner)):
                return (yield Spot(*inner))
        if producer and not tensor.is_kept:
            reason = "its value was not kept"
        if _is_given(tensor) or producer is None or tensor not in (*producer.outputs, *producer.factors):
            return self._given(spot)
        if reason or tensor.source or producer.node.callees:
            return Verdict(Cause.UNKNOWN, spot, (spot,), reason or "running it again gave other values")
        return (yield from self._through_node(producer, spot))

    def _through_node(self, execution: Execution, spot: Spot) -> Generator[Spot, Verdict, Verdict]:
        verdicts = []
        if _CONTAINERS.match(execution.node.op) and not any(self.spots.bad(t).size for t in execution.inputs):
            stored = self._stored(execution, spot)
            return (yield stored) if stored else Verdict(Cause.DATA, spot, (spot,))
        causes = self.spots.causes(execution, spot)
        for cause in causes or self.spots.contributions(execution, spot):
            verdict = yield cause
            if verdict.cause is Cause.FACTOR and execution.node.origin.pass_ == "backward":
                return Verdict(Cause.COMPUTED, spot, (spot,))
            if verdict.cause is not Cause.PURPOSE:
                return verdict.through(spot)
            # An Inf on purpose is no excuse for a node that would have failed without it.
            verdicts += [verdict] if causes else []
        is_nan, is_literal = self.spots.is_nan(spot), _has_literal(execution)
        if data := next((each for each in verdicts if each.may_be_data and is_nan), None):
            return replace(data.through(spot), cause=Cause.DATA)
        if verdicts or is_literal:
            purpose = verdicts[0].through(spot) if verdicts else Verdict(Cause.PURPOSE, spot, (spot,))
            return Verdict(Cause.MISUSED, spot, (spot,)) if is_nan else purpose
        if any(not each.is_kept and each.producer for each in execution.inputs if "float" in each.spec.dtype):
            return Verdict(Cause.UNKNOWN, spot, (spot,), "its inputs were not kept")
        is_factor = spot.tensor in execution.factors
        # A derivative is bad wherever the function itself is.
        forward = execution if is_factor else self.forward_of(execution)
        for output in forward.outputs if forward else ():
            if (there := self.spots.aligned(output, spot)) and self.spots.is_bad(there):
                verdict = yield there
                if verdict.cause is not Cause.PURPOSE:
                    return verdict if is_factor else verdict.through(spot)
        return Verdict(Cause.FACTOR if is_factor else Cause.COMPUTED, spot, (spot,))

    def _stored(self, taker: Execution, spot: Spot) -> Spot | None:
        """A list cannot be looked into, so this finds what was put into one by its elements."""
        earlier = itertools.islice(taker.run.executions, taker.index) if taker.run else ()
        given = (tensor for each in earlier if _CONTAINERS.match(each.node.op) for tensor in each.inputs)
        return next(filter(None, (self.spots.same_in(tensor, spot) for tensor in given)), None)

    def _given(self, spot: Spot) -> Verdict:
        elements, producer = self.spots.elements(spot.tensor), spot.tensor.producer
        path = (spot,) if producer and producer.node.source else ()
        if elements is None or self.spots.is_nan(spot):
            return Verdict(Cause.DATA, spot, path)
        finite = elements[np.isfinite(elements)]
        is_mask = not finite.size or bool(((finite == finite[0]) | (finite == 0) | (finite == 1)).all())
        return Verdict(Cause.PURPOSE, spot, path, may_be_data=not is_mask)


def _unfold(execution: Execution) -> str:
    """Links a call's outputs to the nodes inside it. Returns why that could not be done."""
    if callable(unfold := execution.unfold):
        try:
            execution.unfold = "running it again gave other values"
            unfold()
        except Unreproduced as reason:
            execution.unfold = str(reason)
    return execution.unfold if isinstance(execution.unfold, str) else ""


def _is_given(tensor: Tensor) -> bool:
    return tensor.producer is None or bool(tensor.producer.node.source) or tensor.producer.node.op in _STORED


def _has_literal(execution: Execution) -> bool:
    return any(isinstance(each, float) and math.isinf(each) for each in execution.node.attributes().values())

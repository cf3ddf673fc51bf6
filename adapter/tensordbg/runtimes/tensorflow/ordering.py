"""The order in which a graph's nodes are stepped: as they were written, as far as edges allow."""

import heapq
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from tensordbg.engine.faults import Unobservable
from tensordbg.runtimes.tensorflow import ops

if TYPE_CHECKING:
    from tensordbg.runtimes.tensorflow.bodies import Step

Item = TypeVar("Item", bound=Hashable)


def in_order(steps: Sequence["Step"]) -> list["Step"]:
    """Also sets each step's `loops`. A version 1 loop stays in one piece, with its exits last."""
    by_name = {step.name: step for step in steps}
    needs = {
        step: [
            source
            for name in [*(name for name, _ in step.inputs), *step.controls]
            if (source := by_name.get(name)) and source.op not in ops.NEXT_ITERATIONS
        ]
        for step in steps
    }
    ordered = _sorted(needs)
    for step in ordered:
        outer = max((source.output_loops for source in needs[step]), key=len, default=())
        is_entry = step.op in ops.ENTERS
        step.loops = (*outer, step.definition.attr["frame_name"].s.decode()) if is_entry else outer
    return _gather_loops(ordered, needs, 0) if any(step.loops for step in steps) else ordered


def _gather_loops(steps: list["Step"], needs: Mapping["Step", list["Step"]], depth: int) -> list["Step"]:
    def item(step: "Step") -> "Step | str":
        return step.loops[depth] if len(step.loops) > depth else step

    members: dict[Step | str, list[Step]] = {}
    for step in sorted(steps, key=lambda step: step.op in ops.EXITS and len(step.loops) == depth):
        members.setdefault(item(step), []).append(step)
    inside = set(steps)
    item_needs = {
        key: [
            item(source)
            for step in group
            for source in needs[step]
            if source in inside and item(source) != key
        ]
        for key, group in members.items()
    }
    return [
        step
        for key in _sorted(item_needs)
        for step in (_gather_loops(members[key], needs, depth + 1) if isinstance(key, str) else [key])
    ]


def _sorted(needs: Mapping[Item, Sequence[Item]]) -> list[Item]:
    """Topologically, and otherwise in the given order."""
    items = list(needs)
    rank = {item: index for index, item in enumerate(items)}
    waiting = [len(set(needs[item])) for item in items]
    followers: list[list[int]] = [[] for _ in items]
    for item in items:
        for source in set(needs[item]):
            followers[rank[source]].append(rank[item])
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(items[index])
        for follower in followers[index]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    if len(ordered) < len(items):
        raise Unobservable("its loops depend on each other")
    return ordered

"""A collective op waits for its peers on the other devices, so on its own it would never end.

Each is therefore given its peers' inputs too, and its kernel runs them all. That also shows blame the way
from one replica to another.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tensorflow.python.framework import tensor_util

from tensordbg.runtimes.tensorflow import ops

if TYPE_CHECKING:
    from tensordbg.runtimes.tensorflow.bodies import Step

# Their inputs are the data, the group's size, the group's key and the instance's key.
_JOINABLE = frozenset({"CollectiveReduceV2", "CollectiveGatherV2"})


class _Member(NamedTuple):
    device: str
    size: int | None
    # Equal for peers. An instance's key is unknown if it is drawn at each call.
    keys: tuple[object, ...]


def join(steps: Sequence["Step"]) -> None:
    """For the steps of one body. The nth on each device belong together, as TensorFlow counts them."""
    groups: dict[tuple[object, ...], dict[str, list[Step]]] = {}
    for step, member in _members(steps):
        groups.setdefault((member.size, *member.keys), {}).setdefault(member.device, []).append(step)
    for (size, *_), by_device in groups.items():
        if len(by_device) == size and len(set(map(len, by_device.values()))) == 1:
            for peers in zip(*by_device.values(), strict=True):
                _join(peers)


def _join(peers: Sequence["Step"]) -> None:
    inputs = {step: step.inputs for step in peers}
    for step in peers:
        step.peers = [each for each in peers if each is not step]
        step.inputs = [ref for each in (step, *step.peers) for ref in inputs[each]]
        step.callees, step.is_stateful = [], False


def _members(steps: Sequence["Step"]) -> Iterator[tuple["Step", _Member]]:
    constants = {step.name: step for step in steps if step.op == "Const"}
    for step in steps:
        if step.op in _JOINABLE:
            size, group, instance = (_number(constants.get(name)) for name, _ in step.inputs[1:4])
            yield step, _Member(step.definition.device, size, (step.op, group, instance))
        elif step.op in ops.IFS and (inner := _only_member_in(step)):
            yield step, inner._replace(keys=(step.op, *inner.keys[:2]))


def _only_member_in(branching: "Step") -> _Member | None:
    """For sparse gradients, each device has a branch of its own around its gathers."""
    steps = [step for body in branching.callees for step in body.steps]
    members = [m for body in branching.callees for step, m in _members(body.steps) if not step.peers]
    is_pure = not any(step.callees or step.has_effects for step in steps if step.op not in _JOINABLE)
    return members[0] if is_pure and len({each.device for each in members}) == 1 else None


def _number(constant: "Step | None") -> int | None:
    return int(tensor_util.MakeNdarray(constant.definition.attr["value"].tensor)) if constant else None

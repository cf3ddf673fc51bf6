"""A run out of a flat list of tensors, for formats that have no more than that."""

import math
from collections.abc import Mapping, Sequence

from tensordbg.engine.stepping import mark_line_ends
from tensordbg.graph.node import Node, Origin, Program
from tensordbg.graph.run import Activation, Run, Tensor
from tensordbg.graph.site import NodeKey, Place
from tensordbg.recordings.contents import Loaded
from tensordbg.tensors.view import Spec

UNKNOWN = Spec("", None)


class RunBuilder:
    def __init__(self, number: int, title: str) -> None:
        self._run = Run(number, title)
        self._activation = Activation(title)
        self._nodes: dict[NodeKey, Node] = {}

    def add(
        self,
        key: NodeKey,
        op: str,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor] = (),
        stack: tuple[Place, ...] = (),
        time: float = math.nan,
    ) -> None:
        """A key that comes again is the same node, run again."""
        if key not in self._nodes:
            self._nodes[key] = Node(Origin(key, op, stack), tuple(each.spec for each in outputs))
        execution = self._run.new_execution(self._nodes[key], self._activation, inputs, outputs)
        execution.time = time
        self._run.executions.append(execution)

    def named(self, graph: int, name: str) -> Tensor:
        """The latest value of an input, which is written `node` or `node:slot`."""
        node, _, slot = name.partition(":")
        latest, position = self._run.latest.get((graph, node)), int(slot) if slot.isdecimal() else 0
        if latest and position < len(latest.outputs):
            return latest.outputs[position]
        return Tensor(f"{node}:{position}", UNKNOWN)

    def finish(self) -> Loaded:
        mark_line_ends(nodes := list(self._nodes.values()))
        return Loaded(self._run, Program(self._run.title, [nodes]))


def by_slot(name: str, known: Mapping[int, Tensor]) -> list[Tensor]:
    return [known.get(slot) or Tensor(f"{name}:{slot}", UNKNOWN) for slot in range(max(known) + 1)]


def executions_of(tensors: Sequence[tuple[NodeKey, int]]) -> list[tuple[NodeKey, dict[int, int]]]:
    """Groups tensors that were dumped one by one. For each execution, the position of each slot's."""
    found: list[tuple[NodeKey, dict[int, int]]] = []
    latest: dict[NodeKey, dict[int, int]] = {}
    for position, (key, slot) in enumerate(tensors):
        if not 0 <= slot < 1 << 16:
            raise ValueError(f"{key[1]} cannot have an output number {slot}")
        if key not in latest or slot in latest[key]:
            latest[key] = {}
            found.append((key, latest[key]))
        latest[key][slot] = position
    return found

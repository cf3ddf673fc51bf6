"""A stopped run as the commands see it: its nodes under names of their own, their edges and their tensors."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tensordbg.commands.syntax import CommandError
from tensordbg.engine.armed import near_names
from tensordbg.engine.orders import listed
from tensordbg.engine.stop import Stop
from tensordbg.graph.node import Node
from tensordbg.graph.run import Execution, Tensor
from tensordbg.graph.site import Place, Role


class Link(NamedTuple):
    """To an input or a recipient. A value that no node made has only its text."""

    text: str
    node: Node | None
    is_control: bool = False


class RunGraph:
    def __init__(self, stop: Stop) -> None:
        self.run = stop.watch.run
        self.cursor = stop.cursor
        self.nodes: dict[str, Node] = {}
        self.labels: dict[Node, str] = {}
        self.stacks: dict[Node, tuple[Place, ...]] = {}
        self._is_compiled = bool(stop.watch.program.outermost)
        self._add(stop.watch.program.outermost)
        self._add(each.node for each in self.run.executions)

    @functools.cached_property
    def tensors(self) -> list[tuple[Execution, Tensor]]:
        """Up to the node that is shown."""
        return list(listed(self.run, self.cursor))

    @functools.cached_property
    def executions(self) -> dict[Node, list[Execution]]:
        found = defaultdict(list)
        for execution in self.run.executions:
            if execution.index <= self.cursor.index:
                found[execution.node].append(execution)
        return found

    def tensor_name(self, execution: Execution, tensor: Tensor) -> str:
        label = self.labels[execution.node]
        return tensor.name if label is execution.node.name else f"{label}:{tensor.name.rpartition(':')[2]}"

    def node(self, name: str) -> Node:
        """A tensor's name means its node."""
        if node := self.nodes.get(name) or self.nodes.get(re.sub(r":\d+$", "", name)):
            return node
        raise CommandError(f"Run {self.run.number} has no node named {name!r}.{near_names(name, self.nodes)}")

    def inputs(self, node: Node) -> list[Link]:
        if self._is_compiled:
            links = [Link(f"{self.labels[source]}:{slot}", source) for source, slot in node.inputs]
            return links + [Link(self.labels[source], source, True) for source in node.controls]
        given = (tensor for execution in self.executions.get(node, ()) for tensor in execution.inputs)
        makers = ((tensor, tensor.producer and tensor.producer.node) for tensor in given)
        return [
            Link(tensor.name if tensor.name.startswith(maker.name) else maker.name, maker)
            if maker and maker in self.labels
            else Link(f"{tensor.name} {tensor.spec}", None)
            for tensor, maker in makers
        ]

    def recipients(self, node: Node) -> list[Link]:
        return sorted(self._recipients.get(node, ()), key=lambda link: link.is_control)

    @functools.cached_property
    def _recipients(self) -> dict[Node | None, dict[Link, None]]:
        found: dict[Node | None, dict[Link, None]] = defaultdict(dict)
        for node, label in self.labels.items():
            for link in self.inputs(node):
                found[link.node][Link(label, node, link.is_control)] = None
        return found

    def _add(self, nodes: Iterable[Node]) -> None:
        """Each TensorFlow function has names of its own. One that is taken gets its caller's before it."""
        waiting: list[tuple[Iterable[Node], Node | None]] = [(nodes, None)]
        for body, caller in waiting:
            for node in (each for each in body if each not in self.labels):
                label = node.name
                while label in self.nodes:
                    label = f"{self.labels[caller]}/{label}" if caller else f"{label}'"
                self.nodes[label], self.labels[node] = node, label
                self.stacks[node] = (
                    (*_own(node.origin.stack), *self.stacks[caller]) if caller else node.origin.stack
                )
                waiting += [([*each.arguments, *each.nodes], node) for each in node.callees]


def _own(stack: Sequence[Place]) -> Iterator[Place]:
    return (place for place in stack if place.role is not Role.OUTSIDE)

"""Where each kind of step ends."""

from dataclasses import dataclass
from typing import Literal

from tensordbg.graph.node import Node
from tensordbg.graph.run import Execution
from tensordbg.graph.site import Role, occasion

# The last goes on from the latest node, as a `run` command does, also after a step back.
Motion = Literal["continue", "into", "over", "out", "back", "reverse", "run"]


def line_of(node: Node) -> tuple[str, object] | None:
    """Equal for the nodes of one pass that stand on one execution of a line."""
    site = node.site
    if site is None or site.role is Role.OUTSIDE or node.source == "argument":
        return None
    return node.origin.pass_, occasion(node.origin.stack, site) if site.moment else site.span


def mark_line_ends(body: list[Node]) -> None:
    for line, node in {line_of(node): node for node in body}.items():
        node.ends_line = line is not None


@dataclass(frozen=True, slots=True)
class Step:
    motion: Motion
    # None for a step from Python.
    start: Execution | None = None

    def ends_at(self, execution: Execution, ends_line: bool) -> bool:
        if self.motion == "into":
            return execution.node.source != "argument"
        if self.motion != "over" or not ends_line:
            return False
        start = self.start
        is_same_call = start is not None and start.activation is execution.activation
        return not (start and is_same_call and line_of(start.node) == line_of(execution.node))

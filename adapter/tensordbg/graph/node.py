"""One operation of a graph, apart from any run of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tensordbg.graph.site import NodeKey, Place
from tensordbg.tensors.view import Spec

Pass = Literal["forward", "backward", "update"]


@dataclass(frozen=True, slots=True)
class Symbol:
    """A tensor of a graph, which has a value only within a run."""

    node: NodeKey
    slot: int
    spec: Spec
    # Gives the framework's own object, or None once that is gone.
    original: Callable[[], object] = field(default=type(None), compare=False)

    @property
    def name(self) -> str:
        return f"{self.node[1]}:{self.slot}"


@dataclass(eq=False, slots=True)
class Origin:
    """What was noted when a node was created."""

    key: NodeKey
    op: str
    # Innermost first.
    stack: tuple[Place, ...] = ()
    pass_: Pass = "forward"
    forward: "Origin | None" = None
    # Of a function that runs once on each of several devices.
    replica: int | None = field(default=None, kw_only=True)
    # By slot, the tensors found to be gradients with respect to this node's outputs.
    gradients: dict[int, list[object]] = field(default_factory=dict)
    # Set by the engine for an eager node: its place in the source index.
    indexed: tuple[Any, Any] | None = None
    # Set by a runtime on the node of a weight's gradient: what training health is to measure.
    objective: Any = None

    @property
    def site(self) -> Place | None:
        inherited = self.forward.site if self.forward else None
        return inherited or next((place for place in self.stack if place.is_shown), None)


class Edge(NamedTuple):
    node: "Node"
    slot: int


@dataclass(frozen=True, slots=True)
class Callee:
    """A body that a node runs. Its arguments are bound to the last of that node's inputs."""

    arguments: list["Node"]
    nodes: list["Node"]
    results: list[Edge]


@dataclass(eq=False, slots=True)
class Node:
    origin: Origin
    outputs: tuple[Spec, ...] = ()
    input_names: tuple[str, ...] = ()
    # "data" comes from outside the run. An "argument" is data that is handed over, not run.
    source: Literal["data", "argument"] | None = None
    attributes: Callable[[], Mapping[str, object]] = dict
    # The last node of its line and pass: where Step Over stops.
    ends_line: bool = False
    # In a compiled graph. An eager node's inputs are those of its one execution.
    inputs: tuple[Edge, ...] = ()
    controls: tuple["Node", ...] = ()
    callees: tuple[Callee, ...] = ()
    # How often it runs its callee, unless that depends on the values.
    calls: int | None = None
    # Of an eager node that has run: nodes of different rounds may be the same node run again.
    round: object = None
    # For the checks, from its inputs' values: its outputs, with no effect; and the indices that it uses.
    compute: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    lookups: Callable[[Sequence[Any]], Iterable[Any]] | None = None

    @property
    def run_number(self) -> int:
        """Of a node that a check has recorded. Otherwise 0."""
        return self.round if isinstance(self.round, int) else 0

    @property
    def key(self) -> NodeKey:
        return self.origin.key

    @property
    def name(self) -> str:
        return self.origin.key[1]

    @property
    def op(self) -> str:
        return self.origin.op

    @property
    def site(self) -> Place | None:
        return self.origin.site


@dataclass(eq=False, slots=True)
class Program:
    """The nodes that a compiled run may execute: each function body's, in execution order."""

    name: str
    bodies: list[list[Node]]
    # All of the first body's, with their edges and callees, and with those that are never stopped at.
    outermost: list[Node] = field(default_factory=list)
    # Set by the engine: the breakpoints that stop at each node, and when that was worked out.
    targets: dict[Node, list[Any]] = field(default_factory=dict)
    targets_version: int = -1
    # For those targets, how often a run hits each breakpoint.
    hits: tuple[object, Any] = (None, None)
    # Whether a run may pass over nodes of the outermost body, or repeat them.
    has_dead_nodes: bool = False
    # The checks that have looked at a run of it.
    checked: frozenset[str] = frozenset()
    # Also set by the engine: for each call of it, where its nodes are in the source index.
    observations: dict[str, Any] = field(default_factory=dict)

"""What happened in one run."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensordbg.graph.node import Node
from tensordbg.graph.site import NodeKey
from tensordbg.tensors.view import Spec

NOT_KEPT = "not kept"
NOT_COMPUTED = "not computed yet"


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in a run, in the framework's own type, or the reason why there is none."""

    name: str
    spec: Spec
    value: object = None
    producer: "Execution | None" = None
    absence: str = NOT_KEPT
    # How the value differs from what the script's code sees, such as by an axis of `vmap`.
    remark: str = ""
    # Its elements as an array, once the run has let go of the value.
    spilled: Any = None
    # The user has replaced its value. A fixed one is only shown: the run does not go on with it.
    is_injected: bool = False
    is_fixed: bool = False
    # For the checks: whose elements it hands on, and what is to blame for them if that is settled.
    source: "Source | None" = None
    verdict: object = None

    @property
    def is_kept(self) -> bool:
        return self.value is not None or self.spilled is not None


class Source(NamedTuple):
    """The tensors of which one is a copy, a view, a slice or a stack."""

    tensors: Sequence[Tensor]
    # From an element's offset to where it may be in them, likeliest first.
    locate: Callable[[int], Iterable[tuple[Tensor, int]]]

    @staticmethod
    def copy(tensor: Tensor, start: int = 0) -> "Source":
        return Source([tensor], lambda offset: [(tensor, start + offset)])

    @staticmethod
    def stack(rows: Sequence[Tensor], size: int) -> "Source":
        return Source(rows, lambda offset: [(rows[offset // size], offset % size)])


class Unreproduced(Exception):
    """A compiled run cannot be repeated as it was. The message says why."""


class Held(NamedTuple):
    """The run may drop `tensor.value` to save memory while we still need `value`."""

    value: Any
    tensor: Tensor

    def current(self) -> "Held":
        """Call after its node has been reported."""
        return Held(self.tensor.value, self.tensor) if self.tensor.is_injected else self


@dataclass(eq=False, slots=True)
class Activation:
    """One call of a function body, or one iteration of a loop."""

    # Equal for all calls of one body, and for all iterations of one loop.
    body: object
    parent: "Activation | None" = None
    caller: Node | None = None
    iteration: int | None = None
    arguments: dict[NodeKey, Tensor] = field(default_factory=dict)
    # For symbols that outlive the rewriting of their graph: what stands for each here, and a remark.
    aliases: dict[NodeKey, tuple[Tensor, str]] = field(default_factory=dict)
    # Of an outermost call that one replica makes.
    replica: int | None = None

    def chain(self) -> Iterator["Activation"]:
        """Itself, then those that enclose it."""
        activation: Activation | None = self
        while activation:
            yield activation
            activation = activation.parent


@dataclass(eq=False, slots=True)
class Execution:
    node: Node
    activation: Activation
    index: int
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...] = ()
    # The same node's execution before this one.
    previous: "Execution | None" = None
    # Identifies the variables that it wrote.
    written: tuple[object, ...] = ()
    depends_on_data: bool = False
    # When it ended, on the performance counter. In a profiled run, also how long it took.
    time: float = field(default_factory=time.perf_counter)
    seconds: float | None = None
    # The rest is for the checks. What a forward node set aside for its derivative:
    factors: tuple[Tensor, ...] = ()
    # The run, if it was a replay. Otherwise, a gradient's forward node.
    run: "Run | None" = None
    forward: "Execution | None" = None
    # Of a compiled call: gives its outputs their sources. Afterwards, why one may have none.
    unfold: Callable[[], None] | str | None = None

    @property
    def iterations(self) -> list[int]:
        """Of the enclosing loops, outermost first, counted from 0."""
        loops = [each.iteration for each in self.activation.chain() if each.iteration is not None]
        return loops[::-1]

    @property
    def replica(self) -> int | None:
        """A function that was traced once may be called on any replica, so the outermost caller decides."""
        found = self.node.origin.replica
        for each in self.activation.chain():
            outer = each.caller.origin.replica if each.caller else each.replica
            found = found if outer is None else outer
        return found


@dataclass(eq=False, slots=True)
class Run:
    number: int
    title: str
    details: Mapping[str, object] = field(default_factory=dict)
    # Consecutive; the oldest are forgotten in a very long run.
    executions: deque[Execution] = field(default_factory=deque)
    latest: dict[NodeKey, Execution] = field(default_factory=dict)
    # Which tensors the user has asked for. None: all.
    lists: Callable[[Execution, Tensor], bool] | None = None
    is_profiled: bool = False
    # The names of the tensors that the user has replaced.
    injected: list[str] = field(default_factory=list)
    # What the function returned, if its graph has no node for that.
    results: Sequence[Tensor] = ()
    # Of a replay: the nodes that have a gradient node in it.
    differentiated: set[NodeKey] = field(default_factory=set)

    @property
    def count(self) -> int:
        return self.executions[-1].index + 1 if self.executions else 0

    def new_execution(
        self,
        node: Node,
        activation: Activation,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        written: Sequence[object] = (),
    ) -> Execution:
        """Links it to its tensors and its node. The caller appends it to `executions`."""
        key = node.origin.key
        execution = Execution(
            node, activation, self.count, tuple(inputs), tuple(outputs), self.latest.get(key), tuple(written)
        )
        execution.depends_on_data = node.source is not None
        for tensor in inputs:
            if tensor.producer and tensor.producer.depends_on_data:
                execution.depends_on_data = True
        for tensor in outputs:
            tensor.producer = execution
        self.latest[key] = execution
        return execution

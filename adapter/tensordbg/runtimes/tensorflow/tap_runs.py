"""Following one run of a tapped copy: which call and iteration it is in, and what its nodes gave."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorflow.python.framework import dtypes

from tensordbg.engine.failures import Failure
from tensordbg.engine.relay import Relay
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node
from tensordbg.graph.run import Activation, Tensor
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.bodies import Ref, Step
from tensordbg.tensors.view import Spec


@dataclass(eq=False)
class Scope:
    """A body or a loop, at one call site."""

    token: object
    parent: "Scope | None" = None
    caller: Node | None = None
    is_loop: bool = False
    # Filled in for a body.
    steps: dict[str, Step] = field(default_factory=dict)
    # The variable that each of its arguments is a handle to.
    variables: dict[str, object] = field(default_factory=dict)
    # For a tensor of its copy, the tap's output that stands for it.
    tapped: dict[str, str] = field(default_factory=dict)

    def source(self, ref: Ref, through: frozenset[str] = ops.ROUTING) -> Ref:
        while (step := self.steps.get(ref[0])) and step.op in through and step.inputs:
            ref = step.inputs[0]
        return ref

    def variable(self, ref: Ref) -> object:
        name, _ = self.source(ref, ops.ROUTING | ops.IDENTITIES | ops.MERGES)
        step = self.steps.get(name)
        if step and step.inputs and ops.writes_variable(step.op):
            return self.variable(step.inputs[0])
        return step.node.key if step else self.variables.get(name)

    def written(self, step: Step) -> list[object]:
        """A write's variables come before its other inputs."""
        if not ops.writes_variable(step.op):
            return []
        signature = ops.definition(step.op).input_arg
        refs = [
            r for r, a in zip(step.inputs, signature, strict=False) if a.is_ref or a.type == dtypes.resource
        ]
        return [self.variable(ref) for ref in refs]


@dataclass(eq=False)
class Progress:
    watch: Watch
    report: Callable[..., object]
    relay: Relay
    handles: Mapping[Any, object]
    activations: dict[Scope, Activation] = field(default_factory=dict)
    tensors: dict[tuple[Scope, Ref], Tensor] = field(default_factory=dict)
    has_written: bool = False
    # When the last tap ended.
    clock: float = field(default_factory=time.perf_counter)
    thread: int = field(default_factory=threading.get_native_id)

    def take(self, action: Callable[[], object], following: Step | None) -> None:
        """The executor's time from one tap to the next is that of the node between them."""
        if self.watch.run.is_profiled:
            self.watch.seconds = time.perf_counter() - self.clock if self.tensors else None
        self.relay.call(action)
        if (board := self.watch.engine.board).shows_nodes and not self.watch.is_replay:
            board.replace(self.thread, following and self.watch.notice(following.node))
        self.clock = time.perf_counter()

    def begin(self, scope: Scope) -> Activation:
        parent = self.activations[scope.parent] if scope.parent else None
        before, iteration = self.activations.get(scope), None
        if scope.is_loop:
            is_next = before and before.parent is parent and before.iteration is not None
            iteration = (before.iteration or 0) + 1 if before and is_next else 0
        self.activations[scope] = Activation(scope.token, parent, scope.caller, iteration)
        return self.activations[scope]

    def inputs(self, scope: Scope, refs: Sequence[Ref]) -> list[Tensor]:
        found = []
        for ref in map(scope.source, refs):
            step = scope.steps.get(ref[0])
            spec = step.node.outputs[ref[1]] if step else Spec("", None)
            found.append(self.tensors.get((scope, ref)) or Tensor(f"{ref[0]}:{ref[1]}", spec))
        return found

    def failure(
        self, reported: str, by_name: Mapping[str, list[tuple[Step, Scope, Scope]]]
    ) -> Failure | None:
        # An inlined node's name ends with its own; the copy's has our prefix.
        parts = reported.split("/")
        names = ("/".join(parts[start:]) for start in range(len(parts)))
        places = (place for name in names for place in reversed(by_name.get(name, [])))
        for step, body, scope in places:
            if scope in self.activations:
                inputs = self.inputs(body, step.inputs)
                execution = self.watch.record_failure(step.node, self.activations[scope], inputs)
                return Failure(self.watch, execution)
        return None

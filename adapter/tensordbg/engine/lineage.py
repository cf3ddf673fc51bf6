"""Finding one execution from another: a symbol's, a gradient's forward node, the producers."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tensordbg.graph.node import Symbol
from tensordbg.graph.run import NOT_COMPUTED, NOT_KEPT, Execution, Run, Tensor
from tensordbg.graph.site import NodeKey, Place, Role


@dataclass(frozen=True, slots=True)
class Viewpoint:
    """A run as it stood after execution `now`, seen from the call and iteration of `execution`."""

    run: Run
    execution: Execution
    now: int

    def at(self, execution: Execution) -> "Viewpoint":
        return Viewpoint(self.run, execution, self.now)

    def executions(self, key: NodeKey) -> Iterator[Execution]:
        """Latest first, without those in other calls or iterations of the bodies that we are in."""
        ours = {each.body: each for each in self.execution.activation.chain()}
        for found in _history(self.run.latest.get(key)):
            if found.index <= self.now and all(
                ours.get(each.body, each) is each for each in found.activation.chain()
            ):
                yield found

    def tensor(self, symbol: Symbol) -> Tensor:
        for activation in self.execution.activation.chain():
            if symbol.node in activation.arguments:
                return activation.arguments[symbol.node]
            if symbol.node in activation.aliases:
                tensor, remark = activation.aliases[symbol.node]
                if tensor.producer and tensor.producer.index > self.now:
                    return Tensor(tensor.name, tensor.spec, absence=NOT_COMPUTED)
                return dataclasses.replace(tensor, remark=remark) if remark != tensor.remark else tensor
        found = next(self.executions(symbol.node), None)
        if found and symbol.slot < len(found.outputs):
            return found.outputs[symbol.slot]
        forward = self.execution.node.origin.forward
        ran_earlier = forward and forward.key not in self.run.latest
        is_forward_graph = ran_earlier and symbol.node[0] != self.execution.node.key[0]
        forgotten = found or is_forward_graph or self.run.executions[0].index > 0
        return Tensor(symbol.name, symbol.spec, absence=NOT_KEPT if forgotten else NOT_COMPUTED)

    def forward(self) -> Execution | None:
        """The execution of which ours computes a gradient, if it is certain which that is."""
        gradient = self.execution
        if gradient.forward:
            return gradient.forward
        forward = gradient.node.origin.forward
        candidates = list(self.at(gradient).executions(forward.key)) if forward else []
        candidates = [each for each in candidates if each.index < gradient.index]
        for activation in gradient.activation.chain():
            if activation.caller and (call := activation.caller.origin.forward):
                called = [c for c in candidates if call.key in call_path(c)]
                candidates = called or candidates
        if len({call_path(each) for each in candidates}) != 1:
            return None
        if len(candidates) == 1:
            return candidates[0]
        # The gradient of a loop visits its iterations in reverse.
        earlier = sum(
            each.index > candidates[0].index and call_path(each) == call_path(gradient)
            for each in _history(gradient.previous)
        )
        return candidates[earlier] if earlier < len(candidates) else None


def producers(execution: Execution, is_bad: Callable[[Tensor], bool], most: int) -> list[Execution]:
    """Follows an input with NaN or Inf if there is one, else the latest float that the data reaches."""
    chain: list[Execution] = []
    while len(chain) < most:
        ranked = {
            (is_bad(tensor), producer.depends_on_data, "float" in tensor.spec.dtype, producer.index): producer
            for tensor in execution.inputs
            if (producer := tensor.producer)
        }
        if not ranked:
            break
        execution = ranked[max(ranked)]
        chain.append(execution)
    return chain


def makers(execution: Execution) -> list[Execution]:
    """For each input, the node that made it: past views and casts that are part of the same call."""
    found = []
    for tensor in execution.inputs:
        maker = tensor.producer
        while (
            maker and is_same_call(maker, execution) and len(maker.inputs) == 1 and maker.inputs[0].producer
        ):
            maker = maker.inputs[0].producer
        if maker and maker not in found:
            found.append(maker)
    return found


def is_same_call(a: Execution, b: Execution) -> bool:
    return bool(a.node.site and b.node.site and a.node.site.span == b.node.site.span)


def creation_stack(execution: Execution) -> list[Place]:
    """The node's own, then that of each call through which this execution was reached."""
    stack = list(execution.node.origin.stack)
    for activation in execution.activation.chain():
        if activation.caller:
            stack = [place for place in stack if place.role is not Role.OUTSIDE]
            stack += activation.caller.origin.stack
    return stack


def _history(execution: Execution | None) -> Iterator[Execution]:
    while execution:
        yield execution
        execution = execution.previous


def call_path(execution: Execution) -> tuple[NodeKey, ...]:
    """The nodes through which its body was called, innermost first."""
    return tuple(each.caller.key for each in execution.activation.chain() if each.caller)

"""A `Session.run` that keeps every tensor and stops nowhere: a copy without taps, from which all is fetched.

A tap costs several times what a small node does. This needs a graph with no control flow, since a
tensor in a loop or an untaken branch cannot be fetched.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tensorflow.core.framework import node_def_pb2
from tensorflow.python.framework import dtypes

from tensordbg.engine.retention import size_of
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Activation, Tensor
from tensordbg.runtimes.tensorflow import ops
from tensordbg.runtimes.tensorflow.bodies import Ref, Step
from tensordbg.runtimes.tensorflow.executor_values import is_read, is_readable, show_as_variable, tensor_of
from tensordbg.runtimes.tensorflow.session_copy import SessionCopy, run_unseen
from tensordbg.runtimes.tensorflow.tap_runs import Scope
from tensordbg.tensors.view import Spec

# Any other op may hand on a reference variable's own memory, which a later write changes.
_ALWAYS_COMPUTING = (
    "MatMul",
    "BatchMatMul",
    "Conv",
    "BiasAdd",
    "AddV2",
    "Sub",
    "Mul",
    "Square",
    "Gather",
    "Shape",
)


class _Output(NamedTuple):
    name: str
    spec: Spec
    # Its position among the fetched values, or the feed that it is, or None if it cannot be read.
    source: int | Ref | None


def can_keep(steps: Sequence[Step], feeds: Mapping[Ref, Any], room: int) -> bool:
    """All of it is in memory at once, so it has to fit even if each open size is the largest of a feed's."""
    largest = max((size for value in feeds.values() for size in value.shape), default=1)
    specs = (spec for step in steps for spec in step.node.outputs)
    shapes = ((spec, (largest, largest) if spec.shape is None else spec.shape) for spec in specs)
    total = sum(
        size_of(Spec(spec.dtype, tuple(largest if n is None else n for n in shape))) for spec, shape in shapes
    )
    return total <= room and not any(step.callees or step.op in ops.ROUTING | ops.MERGES for step in steps)


class KeepingCopy(SessionCopy):
    def _build(self, steps: Sequence[Step], fetches: Sequence[Ref]) -> tuple[list[Any], str, list[str]]:
        scope, nodes, texts = Scope(None, steps=self._steps), list[Any](), list(map(self.tensor, fetches))
        self._given = len(texts)
        self._outputs: list[tuple[Step, list[_Output], list[object]]] = []
        # For a tensor that may be a variable's memory, those variables; and for each, the copies taken of it.
        aliases: dict[Ref, set[object]] = {}
        copies: dict[object, list[str]] = {}
        for step in steps:
            written = scope.written(step)
            if node := self.copy(step):
                node.input.extend(f"^{name}" for variable in written for name in copies.pop(variable, ()))
                nodes.append(node)
            shared = {each for ref in step.inputs for each in aliases.get(ref, ())}
            shared = set() if step.op.startswith(_ALWAYS_COMPUTING) else shared
            outputs = []
            for slot, (dtype, spec) in enumerate(zip(step.dtypes, step.node.outputs, strict=True)):
                ref = (step.name, slot)
                source: int | Ref | None = None
                aliases[ref] = {scope.variable(ref)} if dtype._is_ref_dtype else shared
                if ref in self._fed:
                    source = ref
                elif is_read(step, dtype) and self.is_available(ref):
                    source, text = len(texts), self.tensor(ref)
                    if aliases[ref]:
                        nodes.append(self._reader(f"{step.name}/tensordbg_{slot}", "DeepCopy", text, dtype))
                        text = f"{nodes[-1].name}:0"
                        for variable in aliases[ref]:
                            copies.setdefault(variable, []).append(nodes[-1].name)
                    texts.append(text)
                outputs.append(_Output(f"{step.node.name}:{slot}", spec, source))
            if written and not step.dtypes and is_readable(dtype := dtypes.as_dtype(step.variable_type)):
                # A write has no output, so the variable's new value is shown as one.
                read = self._reader(
                    f"{step.name}/tensordbg_0", "ReadVariableOp", self.tensor(step.inputs[0]), dtype
                )
                read.input.append(f"^{self.node(step.name)}")
                copies.setdefault(written[0], []).append(read.name)
                outputs.append(_Output(f"{step.node.name}:0", Spec(dtype.name, None), len(texts)))
                nodes.append(read)
                texts.append(f"{read.name}:0")
            self._outputs.append((step, outputs, written))
        ends = [
            f"^{self.node(step.name)}"
            for step in steps
            if not step.is_fed and (step.has_effects or not step.dtypes)
        ]
        last = node_def_pb2.NodeDef(name=f"{self._prefix}tensordbg_last", op="NoOp", input=ends)
        return [*nodes, last], last.name, texts

    def keep(
        self, session: Any, watch: Watch, feeds: Any, fed: Mapping[Ref, Any], options: Any, metadata: Any
    ) -> Any:
        with self._running(session):
            values = run_unseen(session, options, feeds, self._fetches, [self._last], metadata)
        activation, made, has_written = Activation(self), dict[str, list[Tensor]](), False
        for step, outputs, written in self._outputs:
            tensors = made[step.name] = []
            for name, spec, source in outputs:
                value = values[source] if isinstance(source, int) else source and np.array(fed[source])
                is_as_known = type(value) is np.ndarray and value.shape == spec.shape
                tensors.append(
                    Tensor(name, spec, value) if is_as_known else tensor_of(name, spec, value, copy=False)
                )
            inputs = [made[name][slot] for name, slot in step.inputs]
            if step.op in ops.IDENTITIES and inputs and not has_written:
                show_as_variable(inputs[0], tensors[0])
            has_written = has_written or bool(written)
            # The executor chose its own order, and gave no times.
            watch.record(step.node, activation, inputs, tensors, written).time = math.nan
        return values[: self._given]

    def _reader(self, name: str, op: str, source: str, dtype: Any) -> Any:
        node = node_def_pb2.NodeDef(name=self._prefix + name, op=op, input=[source])
        node.attr["T" if op == "DeepCopy" else "dtype"].type = dtype.base_dtype.as_datatype_enum
        return node

"""Keeps a function's seeded random ops drawing the same numbers, however it is run.

Each such op's position in its stream is private to one kernel of one compiled function. Stepping
cannot use that kernel, and must not leave it behind. So once a function is stepped, the position
moves into a variable, and both the stepped and the compiled function draw with a twin of the op
that keeps its state there. Until then the function runs untouched, and the position follows from
the number of calls. Where it would not, as in a loop or with a varying batch size, the variable is
used from the first call.
"""

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorflow.python.framework import constant_op, dtypes, tensor_util

from tensordbg.engine.faults import Unobservable
from tensordbg.runtimes.tensorflow import kernels, ops
from tensordbg.runtimes.tensorflow.bodies import Body, Path, Step, copy_of, redirect
from tensordbg.runtimes.tensorflow.checking.effects import Stash

_TWINS = {
    "RandomUniform": "StatefulUniform",
    "RandomUniformInt": "StatefulUniformInt",
    "RandomStandardNormal": "StatefulStandardNormalV2",
    "TruncatedNormal": "StatefulTruncatedNormal",
}
_PHILOX = 1
# What all those kernels set aside for each element.
_COUNTS_PER_ELEMENT = 256
_INT64 = dtypes.int64.as_datatype_enum


@dataclass(eq=False)
class _Draw:
    step: Step
    # The same amount in every call.
    is_regular: bool
    variable: str
    device: str = ""
    function: str = ""
    # Draws that the original kernel has made and ours has not.
    behind: int = 0


class Streams:
    """For one function, from one clearing of TensorFlow's kernel cache to the next."""

    def __init__(self, name: bytes, body: Body | None, stash: Stash | None = None) -> None:
        """No body is needed of a function that has neither a seeded op nor a stash."""
        self.stash = stash
        # The caller's, to save it a second lookup.
        self.inspector: Any = None
        self._name = name
        self._body = body
        self._draws = {
            (path, step): _Draw(step, is_regular, f"tensordbg_{uuid.uuid4().hex}")
            for path, step, is_regular in (_seeded_steps(body, (), True) if body else ())
        }
        self._has_twins = all(draw.step.op in _TWINS for draw in self._draws.values())
        self._is_regular = all(draw.is_regular for draw in self._draws.values())
        self._is_taken_over = False
        # While set, it is what `compiled_function` would give, and a caller may count the call itself.
        self.settled: bytes | None = None
        self.compiled_calls = 0

    def compiled_function(self) -> bytes | None:
        """What to call for a run that is not stepped. None: it has to go node by node too."""
        if self._has_twins and not self._is_regular:
            self.take_over()
        if not self.settled and (self._has_twins or not self._is_taken_over):
            self.settled = self._rewrite(self._body, ()).encode() if self._body else self._name
        self.compiled_calls += 1
        return self.settled

    def take_over(self) -> None:
        """Call before stepping the function."""
        if self._is_taken_over or not self._draws:
            return
        if self.compiled_calls and not self._is_regular:
            op = next(draw.step.op for draw in self._draws.values() if draw.step.op not in _TWINS)
            raise Unobservable(
                f"that would change the numbers that its seeded {op} draws. "
                "Restart with the breakpoint set before the function's first call"
            )
        for draw in self._draws.values():
            definition = kernels.lone_function(draw.step)
            if draw.step.op in _TWINS:
                _create_variable(draw, self.compiled_calls)
                _use_twin(definition, definition.node_def[0], draw)
            else:
                draw.behind = self.compiled_calls
            draw.function = kernels.define(definition, self)
        self._is_taken_over, self.settled = True, None

    def draw(self, path: Path, step: Step, inputs: Sequence[Any]) -> list[Any]:
        draw = self._draws[path, step]
        for _ in range(draw.behind + 1):
            outputs = kernels.execute(draw.function, inputs, len(step.dtypes))
        draw.behind = 0
        return outputs

    def _rewrite(self, body: Body, path: Path) -> str:
        draws = self._draws if self._is_taken_over else {}
        changed = [*draws, *(self.stash.variables if self.stash else ())]
        if not any(found[: len(path)] == path for found, _ in changed):
            return body.name
        definition = copy_of(body.definition)
        nodes = {node.name: node for node in definition.node_def}
        for step in body.steps:
            if self.stash:
                self.stash.add_to(definition, body, path, step)
            if draw := draws.get((path, step)):
                _use_twin(definition, nodes[step.name], draw)
            elif step.callees:
                names = [self._rewrite(c, (*path, (step, i))) for i, c in enumerate(step.callees)]
                redirect(step, nodes[step.name], names)
        return kernels.define(definition, self)


def _seeded_steps(body: Body, path: Path, is_regular: bool) -> Iterator[tuple[Path, Step, bool]]:
    # XLA ignores the seeds.
    if body.is_compiled:
        return
    specs = {step.name: step.node.outputs for step in body.steps}
    specs |= {name: node.outputs for name, node in body.arguments.items()}
    for step in body.steps:
        if step.is_seeded and not any(map(ops.is_opaque, step.dtypes)):
            sized = [*step.node.outputs, *(specs[name][slot] for name, slot in step.inputs)]
            is_fixed = all(spec.shape is not None and None not in spec.shape for spec in sized)
            yield path, step, is_regular and is_fixed
        is_call = step.op not in ops.IFS | ops.CASES | ops.WHILES
        for index, callee in enumerate([] if step.is_compiled_call else step.callees):
            yield from _seeded_steps(callee, (*path, (step, index)), is_regular and is_call)


def _create_variable(draw: _Draw, calls: int) -> None:
    node = draw.step.definition
    elements = math.prod(size or 0 for size in draw.step.node.outputs[0].shape or ())
    # Philox's state: the low and the high half of the counter, then the key.
    state = [calls * elements * _COUNTS_PER_ELEMENT, node.attr["seed2"].i, node.attr["seed"].i]
    attributes = ("dtype", _INT64, "shape", [3], "shared_name", draw.variable)
    [handle] = kernels.execute("VarHandleOp", [], 1, attributes, node.device)
    kernels.execute(
        "AssignVariableOp", [handle, constant_op.constant(state, dtypes.int64)], 0, attributes[:2]
    )
    draw.device = handle.device


def _use_twin(definition: Any, node: Any, draw: _Draw) -> None:
    handle = definition.node_def.add(
        name=f"{node.name}/tensordbg_state", op="VarHandleOp", device=draw.device
    )
    handle.attr["shape"].shape.dim.add(size=3)
    handle.attr["shared_name"].s = draw.variable.encode()
    algorithm = definition.node_def.add(name=f"{node.name}/tensordbg_algorithm", op="Const")
    algorithm.attr["value"].tensor.CopyFrom(tensor_util.make_tensor_proto(_PHILOX, dtypes.int64))
    handle.attr["dtype"].type = algorithm.attr["dtype"].type = _INT64
    # The executor would hand each node that has no input to another thread, which costs more than the op.
    handle.input[:] = algorithm.input[:] = [f"^{node.input[0].partition(':')[0]}"]
    shape_type = node.attr["T"].type
    for name in {"seed", "seed2", "T", "Tout"}.intersection(node.attr):
        del node.attr[name]
    node.op = _TWINS[node.op]
    node.input[:] = [f"{handle.name}:resource:0", f"{algorithm.name}:output:0", *node.input]
    node.attr["dtype"].type = draw.step.dtypes[0].as_datatype_enum
    node.attr["shape_dtype"].type = shape_type

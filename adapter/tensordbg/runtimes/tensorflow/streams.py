"""Keeps a function's seeded random ops drawing the same numbers, however it is run.

Each such op's position in its stream is private to one kernel of one compiled function. Stepping
cannot use that kernel, and must not leave it behind. So once a function is stepped, the position
moves into a variable, from which the stepped and the compiled function both draw with the op's
stateless twin. Until then the function runs untouched, and the position follows from the number of
calls. Where it would not, as in a loop or with a varying batch size, the variable is used from the
first call.
"""

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow.python.framework import constant_op, dtypes, tensor_util

from tensordbg.engine.faults import Unobservable
from tensordbg.runtimes.tensorflow import kernels, ops
from tensordbg.runtimes.tensorflow.bodies import Body, Step, copy_of, redirect

# The calls that lead to a step, each with the index of the callee taken. Inlining gives every path
# a kernel of its own.
Path = tuple[tuple[Step, int], ...]

_TWINS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}
_PHILOX = 1
# What those kernels, and RngReadAndSkip, set aside for each element.
_COUNTS_PER_ELEMENT = 256
_CPU = "/device:CPU:0"


@dataclass(eq=False)
class _Draw:
    step: Step
    # The same amount in every call.
    is_regular: bool
    variable: str
    function: str = ""
    # Draws that the original kernel has made and ours has not.
    behind: int = 0


class Streams:
    """For one function, from one clearing of TensorFlow's kernel cache to the next."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._draws = {
            (path, step): _Draw(step, is_regular, f"tensordbg_{uuid.uuid4().hex}")
            for path, step, is_regular in _seeded_steps(body, (), True)
        }
        self._has_twins = all(draw.step.op in _TWINS for draw in self._draws.values())
        self._is_regular = all(draw.is_regular for draw in self._draws.values())
        self._untouched_calls = 0
        self._is_taken_over = False
        self._compiled = ""

    def __bool__(self) -> bool:
        return bool(self._draws)

    def compiled_function(self) -> str | None:
        """What to call for a run that is not stepped. None: it has to go node by node too."""
        if not self._is_taken_over and (self._is_regular or not self._has_twins):
            self._untouched_calls += 1
            return self._body.name
        self.take_over()
        if self._has_twins and not self._compiled:
            self._compiled = self._rewrite(self._body, ())
        return self._compiled or None

    def take_over(self) -> None:
        """Call before stepping the function."""
        if self._is_taken_over or not self._draws:
            return
        if self._untouched_calls and not self._is_regular:
            op = next(draw.step.op for draw in self._draws.values() if draw.step.op not in _TWINS)
            raise Unobservable(
                f"that would change the numbers that its seeded {op} draws. "
                "Restart with the breakpoint set before the function's first call"
            )
        for draw in self._draws.values():
            definition = kernels.lone_function(draw.step)
            if draw.step.op in _TWINS:
                _create_variable(draw, self._untouched_calls)
                _use_twin(definition, definition.node_def[0], draw)
            else:
                draw.behind = self._untouched_calls
            draw.function = kernels.define(definition, self)
        self._is_taken_over = True

    def draw(self, path: Path, step: Step, inputs: Sequence[Any]) -> list[Any]:
        draw = self._draws[path, step]
        for _ in range(draw.behind + 1):
            outputs = kernels.execute(draw.function, inputs, len(step.dtypes))
        draw.behind = 0
        return outputs

    def _rewrite(self, body: Body, path: Path) -> str:
        if not any(found[: len(path)] == path for found, _ in self._draws):
            return body.name
        definition = copy_of(body.definition)
        nodes = {node.name: node for node in definition.node_def}
        for step in body.steps:
            if draw := self._draws.get((path, step)):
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


def _variable_attributes(draw: _Draw) -> tuple[Any, ...]:
    return ("dtype", dtypes.int64.as_datatype_enum, "shape", [3], "shared_name", draw.variable)


def _create_variable(draw: _Draw, calls: int) -> None:
    attributes = draw.step.definition.attr
    elements = math.prod(size or 0 for size in draw.step.node.outputs[0].shape or ())
    # Philox's state: the low and the high half of the counter, then the key.
    state = [calls * elements * _COUNTS_PER_ELEMENT, attributes["seed2"].i, attributes["seed"].i]
    [handle] = kernels.execute("VarHandleOp", [], 1, _variable_attributes(draw), _CPU)
    value = constant_op.constant(state, dtypes.int64)
    kernels.execute("AssignVariableOp", [handle, value], 0, _variable_attributes(draw)[:2], _CPU)


def _use_twin(definition: Any, node: Any, draw: _Draw) -> None:
    def add(role: str, op: str, output: str, *inputs: str, **types: Any) -> Any:
        added = definition.node_def.add(
            name=f"{node.name}/tensordbg_{role}", op=op, input=inputs, device=_CPU
        )
        for name, dtype in types.items():
            added.attr[name].type = dtype.as_datatype_enum
        spelled[role] = f"{added.name}:{output}:0"
        return added

    def constant(role: str, value: object) -> str:
        tensor = tensor_util.make_tensor_proto(np.array(value, np.int32))
        add(role, "Const", "output", dtype=dtypes.int32).attr["value"].tensor.CopyFrom(tensor)
        return spelled[role]

    spelled: dict[str, str] = {}
    shape, *bounds = [text for text in node.input if text[0] != "^"]
    controls = [text for text in node.input if text[0] == "^"]
    shape_type = dtypes.as_dtype(node.attr["T"].type)
    handle = add("handle", "VarHandleOp", "resource", dtype=dtypes.int64)
    handle.attr["shape"].shape.dim.add(size=3)
    handle.attr["shared_name"].s = draw.variable.encode()
    algorithm, zero = constant("algorithm", _PHILOX), constant("zero", 0)
    add("shape", "Cast", "y", shape, SrcT=shape_type, DstT=dtypes.int64)
    add("size", "Prod", "output", spelled["shape"], zero, T=dtypes.int64, Tidx=dtypes.int32)
    add("skip", "Cast", "y", spelled["size"], SrcT=dtypes.int64, DstT=dtypes.uint64)
    add("state", "RngReadAndSkip", "value", spelled["handle"], algorithm, spelled["skip"], *controls)
    for role, start, size in (("counter", 0, 2), ("key", 2, 1)):
        where = constant(f"{role}_start", [start]), constant(f"{role}_size", [size])
        add(f"{role}_bits", "Slice", "output", spelled["state"], *where, T=dtypes.int64, Index=dtypes.int32)
        add(role, "Bitcast", "output", spelled[f"{role}_bits"], T=dtypes.int64, type=dtypes.uint64)
    node.op = _TWINS[node.op]
    node.input[:] = [shape, spelled["key"], spelled["counter"], algorithm, *bounds]
    for name in ("seed", "seed2", "T", "Tout"):
        if name in node.attr:
            del node.attr[name]
    node.attr["dtype"].type = draw.step.dtypes[0].as_datatype_enum
    node.attr["Tshape"].type = shape_type.as_datatype_enum

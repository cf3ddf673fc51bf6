"""What a replay must not run again, and how it gets what those nodes gave the first time."""

import re
import uuid
from collections.abc import Iterator
from typing import Any

from tensorflow.python.framework import dtypes, errors

from tensordbg.runtimes.tensorflow import kernels, ops
from tensordbg.runtimes.tensorflow.bodies import Body, Path, Step

# For each node and the calls that led to it, the outputs of each of its executions.
Log = dict[tuple[Path, Step], list[list[Any]]]

# Their state is a variable, or lasts for just one run.
_SELF_CONTAINED = re.compile(
    r"Rng|Stateful(Uniform|Standard|Truncated|Random[A-Z])|TensorArray|Stack(V2|P|C|$)|(Destroy)?TemporaryVariable"
)
# They hand on their first input, and may print.
HANDING_ON = re.compile(r"Print$|CheckNumerics|DebugIdentity")


def is_unrepeatable(step: Step) -> bool:
    if step.callees or ops.writes_variable(step.op) or _SELF_CONTAINED.match(step.op):
        return False
    return step.has_effects or "PyFunc" in step.op or "Dataset" in step.op


def kept_slots(step: Step) -> list[int]:
    """The outputs that a replay needs."""
    if not is_unrepeatable(step) or HANDING_ON.match(step.op):
        return []
    unneeded = (dtypes.resource, dtypes.variant) if "Dataset" in step.op else (dtypes.resource,)
    return [
        slot for slot, dtype in enumerate(step.dtypes) if dtype not in unneeded and not dtype._is_ref_dtype
    ]


class Stash:
    """A compiled function leaves these values in variables of ours, which copies nothing.

    A loop would overwrite them, and XLA cannot reach them.
    """

    def __init__(self, body: Body) -> None:
        self.variables = {
            (path, step): {slot: f"tensordbg_{uuid.uuid4().hex}" for slot in kept_slots(step)}
            for path, step in _stashable(body, ())
        }

    def add_to(self, definition: Any, body: Body, path: Path, step: Step) -> None:
        for slot, variable in self.variables.get((path, step), {}).items():
            handle = definition.node_def.add(name=f"{step.name}/tensordbg_stash{slot}", op="VarHandleOp")
            handle.attr["shape"].shape.unknown_rank = True
            handle.attr["shared_name"].s = variable.encode()
            # Without an input, the executor would hand it to another thread.
            handle.input.append(f"^{step.name}")
            write = definition.node_def.add(name=f"{handle.name}/write", op="AssignVariableOp")
            write.input.extend([f"{handle.name}:resource:0", body.spellings[step.name, slot]])
            handle.attr["dtype"].type = write.attr["dtype"].type = step.dtypes[slot].as_datatype_enum
            definition.signature.control_output.append(f"tensordbg_{variable}")
            definition.control_ret[f"tensordbg_{variable}"] = write.name
            definition.signature.is_stateful = True

    def read(self) -> Log:
        log: Log = {}
        for (path, step), variables in self.variables.items():
            values = [
                _read(variables[slot], dtype) if slot in variables else None
                for slot, dtype in enumerate(step.dtypes)
            ]
            if all(values[slot] is not None for slot in variables):
                log[path, step] = [values]
        return log


def _stashable(body: Body, path: Path) -> Iterator[tuple[Path, Step]]:
    for step in (each for each in body.steps if each.name in body.needed and not body.is_compiled):
        if kept_slots(step):
            yield path, step
        for index, callee in enumerate(
            [] if step.is_compiled_call or step.op in ops.WHILES else step.callees
        ):
            yield from _stashable(callee, (*path, (step, index)))


def _read(variable: str, dtype: Any) -> Any:
    """None if its branch has never run."""
    kind = ("dtype", dtype.as_datatype_enum)
    for device in dict.fromkeys(["", "/device:CPU:0"]):
        try:
            [handle] = kernels.execute(
                "VarHandleOp", [], 1, (*kind, "shape", None, "shared_name", variable), device
            )
            return kernels.execute("ReadVariableOp", [handle], 1, kind, device)[0]
        except errors.OpError:
            continue
    return None

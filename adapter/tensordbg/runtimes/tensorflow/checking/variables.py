"""Follows NaN and Inf through the variables of a replayed run, which are no edges of its graph."""

from collections.abc import Callable, Hashable, Mapping

from tensordbg.graph.run import Execution, Run, Source, Tensor
from tensordbg.runtimes.tensorflow import ops

REPLACING = ("Assign", "AssignVariableOp")


def follow(
    run: Run,
    before: Mapping[Hashable, Tensor],
    after: Mapping[Hashable, Tensor],
    read_by: Callable[[Execution], Hashable],
) -> dict[Hashable, Tensor]:
    """Returns each variable's last value. `after` has those that are bad in the end."""
    current, writers = dict(before), dict[Hashable, Execution]()
    for execution in run.executions:
        op = execution.node.op
        if ops.reads_variable(op) and (value := current.get(read_by(execution))):
            if op == "ReadVariableOp":
                execution.outputs[0].source = Source.copy(value)
            elif op.startswith("ResourceGather"):
                execution.inputs += (value,)
        if execution.written and op not in REPLACING:
            execution.inputs += tuple(current[each] for each in execution.written if each in current)
        writers |= dict.fromkeys(execution.written, execution)
        current |= dict(zip(execution.written[:1], execution.outputs, strict=False))
    for variable, value in after.items():
        # An optimizer's op shows only the first of the variables that it writes.
        if (writer := writers.get(variable)) and writer.written[0] != variable:
            writer.outputs, value.producer, current[variable] = (*writer.outputs, value), writer, value
    return current

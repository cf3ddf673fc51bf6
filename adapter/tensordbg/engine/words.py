"""The node words: `out`, `inputs`, `node` and `run`."""

from dataclasses import dataclass

from tensordbg.engine.snapshots import Missing
from tensordbg.graph.run import Execution, Run


class RunWord(int):
    """Compares as the run's number."""

    @property
    def number(self) -> int:
        return int(self)


@dataclass(frozen=True)
class NodeWord:
    name: str
    op: str
    pass_: str
    # Of the innermost loop, from 0.
    iteration: int | None
    file: str | None
    line: int | None
    attributes: dict[str, object]


def node_word(word: str, run: Run, execution: Execution) -> object:
    node = execution.node
    if word == "run":
        return RunWord(run.number)
    if word == "inputs":
        return execution.inputs
    if word == "out":
        nothing = Missing("absent: the node has no output")
        return execution.outputs if len(execution.outputs) > 1 else (*execution.outputs, nothing)[0]
    span = node.site.span if node.site else None
    iteration = execution.iterations[-1] if execution.iterations else None
    file, line = (span.file, span.line) if span else (None, None)
    return NodeWord(node.name, node.op, node.origin.pass_, iteration, file, line, dict(node.attributes()))

"""An op whose inputs do not fit fails while Dynamo traces it, before anything has run."""

import re
import threading
from typing import Any

from torch._dynamo import utils

from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure, failure_while_building
from tensordbg.engine.positions import Owner
from tensordbg.engine.sources import source_of
from tensordbg.graph.node import Origin
from tensordbg.graph.site import Place, Role
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch import ops, tensors, traces

_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)$', re.MULTILINE)


class _Latest(threading.local):
    failure: Failure | None = None


_latest = _Latest()


def install(engine: Engine) -> None:
    run_node = utils.run_node

    @replaces(utils, "run_node")
    def run_or_note(tracer: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
        _latest.failure = None
        try:
            return run_node(tracer, node, *args, **kwargs)
        except Exception:
            _latest.failure = engine.build_guard.call(_failure_at, engine, node)
            raise


def explain(error: BaseException) -> None:
    """Call with the error that Dynamo has made of an op's."""
    failure, _latest.failure = _latest.failure, None
    if failure:
        failure.attach(error)


def _failure_at(engine: Engine, failed: Any) -> Failure:
    graph = engine.new_graph_number()

    def origin(node: Any) -> Origin:
        op, argument = traces.name_of(node)
        return Origin((graph, argument or node.name), op, () if argument else _places(engine, node))

    inputs = [
        (origin(node), [tensors.spec_of(value)], 0)
        for node in failed.all_input_nodes
        for value in ops.tensors_in(node.meta.get("example_value"))
    ]
    return failure_while_building(engine, origin(failed), inputs)


def _places(engine: Engine, node: Any) -> tuple[Place, ...]:
    frames = reversed(_FRAME.findall(node.stack_trace or ""))
    found = (
        (source_of(path).statement_at(int(line)), name)
        for path, line, name in frames
        if engine.positions.owner(path) is Owner.USER
    )
    return tuple(Place(statement.span, name, Role.USER) for statement, name in found if statement)

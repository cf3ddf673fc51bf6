"""The record of a compiled run that is repeated node by node, to find what made a NaN or Inf."""

import contextlib
from collections.abc import Iterator, Mapping

from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Unobservable
from tensordbg.engine.retention import KEEPING
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Program
from tensordbg.graph.run import Run, Source, Tensor, Unreproduced


@contextlib.contextmanager
def replaying(
    engine: Engine, number: int, program: Program, details: Mapping[str, object]
) -> Iterator[Watch]:
    watch = Watch(engine, Run(number, program.name, details), program)
    run, watch.is_replay, watch.retention.budget = watch.run, True, KEEPING
    run.lists, run.is_profiled = None, False
    try:
        with engine.tasks.running(f"Replaying {program.name}", is_at_stop=False) as watch.task:
            yield watch
    except Unreproduced:
        raise
    except Unobservable as reason:
        raise Unreproduced(str(reason)) from None
    except Exception as error:
        raise Unreproduced(f"running it again raised {type(error).__name__}: {error}") from None
    seal(run)


def seal(run: Run) -> None:
    for execution in run.executions:
        execution.run = run
        if forward := execution.node.origin.forward:
            run.differentiated.add(forward.key)


def link(inner: Tensor, outer: Tensor) -> None:
    """An argument continues its trail, if it has one. Otherwise it is data, under its own name."""
    if outer.producer or outer.verdict or outer.source:
        inner.source = Source.copy(outer)

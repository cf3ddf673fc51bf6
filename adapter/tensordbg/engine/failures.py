"""Tying an exception to the node that raised it, in case nothing catches it."""

import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import FrameType

from tensordbg.checks.finding import Finding
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import running_frames
from tensordbg.engine.stop import Stop
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node, Origin, Program
from tensordbg.graph.run import NOT_COMPUTED, Activation, Execution, Tensor
from tensordbg.tensors.view import Spec

_ATTRIBUTE = "_tensordbg_failure"


class Attachment:
    """Something that we put on the script's exception."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # The script may send its exception to a process that has no tensordbg.
        return type(None), ()


@dataclass(eq=False)
class Failure(Attachment):
    watch: Watch
    execution: Execution
    # What the user should know about the values that are shown.
    remark: str = ""
    # If an earlier node is the cause.
    finding: Finding | None = None
    is_noted: bool = False

    def attach(self, error: BaseException) -> None:
        """The failure, with its run's values, lives as long as the exception does."""
        vars(error).setdefault(_ATTRIBUTE, self)


def failure_while_building(
    engine: Engine, failed: Origin, inputs: Iterable[tuple[Origin, Sequence[Spec], int]]
) -> Failure:
    """Each input is a node, what its outputs are like, and which of them it is."""
    activation, watch = Activation(failed), engine.watch(0, Program("a graph that is being built", []), {})
    operands = []
    for origin, specs, slot in inputs:
        outputs = [Tensor(f"{origin.key[1]}:{n}", spec, absence=NOT_COMPUTED) for n, spec in enumerate(specs)]
        if origin.stack:
            watch.record(Node(origin), activation, (), outputs)
        operands.append(outputs[slot])
    remark = "The graph was still being built, so the inputs have shapes but no values."
    return Failure(watch, watch.record_failure(Node(failed), activation, operands), remark)


def stop_for(engine: Engine, error: BaseException, frame: FrameType | None, is_uncaught: bool) -> str:
    """Makes the failed node this thread's stop, if a node has failed. Returns advice."""
    failure, engine.checks.has_failed = failure_of(error), engine.checks.has_failed or is_uncaught
    for framework in engine.frameworks if failure is None else ():
        if failure := engine.post_mortem_guard.call(framework.post_mortem, error):
            failure.attach(error)
            break
    advice = [text for framework in engine.frameworks if (text := framework.explain(error))]
    if failure and engine.checks.admits(finding := failure.finding or _as_finding(failure, error)):
        if is_uncaught and not failure.is_noted:
            failure.is_noted = True
            engine.checks.note(finding, failure.watch)
        raised_in = [each for each, _ in traceback.walk_tb(error.__traceback__)][::-1]
        live = engine.user_frames([*raised_in, *running_frames(frame)])
        engine.thread.stop = Stop(
            failure.watch,
            failure.watch.run.executions[-1] if failure.finding else failure.execution,
            failure.execution,
            live,
            error=error,
            finding=failure.finding,
            is_over=bool(failure.finding),
        )
        advice += filter(None, [failure.remark])
    for text in advice:
        engine.say_once(text)
    return "\n".join(advice)


def _as_finding(failure: Failure, error: BaseException) -> Finding:
    gist = next(filter(None, str(error).rpartition("}}")[2].strip().split("\n")), "").rstrip(".")
    return Finding(
        "error", failure.execution, f"{failure.execution.node.op} raised {type(error).__name__}: {gist}"
    )


def failure_of(error: BaseException) -> Failure | None:
    """Frameworks raise a node's error again with more text, so this looks through such copies."""
    text, seen = str(error), set()
    cause: BaseException | None = error
    while cause and id(cause) not in seen:
        seen.add(id(cause))
        failure = vars(cause).get(_ATTRIBUTE)
        if isinstance(failure, Failure):
            return failure if cause is error or _gist(cause) in text else None
        cause = cause.__cause__ or cause.__context__
    return None


def _gist(error: BaseException) -> str:
    """The start of the message, without the tags that a framework fills in later."""
    return str(error).strip().partition("\n")[0].rpartition("}}")[2].strip()[:40]

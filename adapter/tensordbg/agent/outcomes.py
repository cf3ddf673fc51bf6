"""What a process tells the hub of its finding, for the terminal to print."""

from dataclasses import asdict

from tensordbg.engine.engine import Engine
from tensordbg.engine.values import Values
from tensordbg.jobs.channel import Message
from tensordbg.tensors.text import summary

_MOST_TENSORS = 8


def latest_finding(engine: Engine) -> Message:
    """Call on the thread that has stopped for it."""
    return {
        "finding": asdict(engine.checks.records[-1]),
        "rank": engine.checks.rank,
        "values": engine.post_mortem_guard.call(_values, engine) or [],
    }


def _values(engine: Engine) -> list[tuple[str, str, str]]:
    stop, values = engine.thread.stop, Values(engine.frameworks, None)
    if stop is None:
        return []
    groups = {"input": stop.cursor.inputs, "output": stop.cursor.outputs}
    if forward := stop.viewpoint.forward():
        groups = {"forward input": forward.inputs, "forward output": forward.outputs} | groups
    with engine.frameworks.inspecting():
        return [
            (role, tensor.name.removeprefix("input "), summary(values.view(tensor)))
            for role, tensors in groups.items()
            for tensor in tensors[:_MOST_TENSORS]
        ]

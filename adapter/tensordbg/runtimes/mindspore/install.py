"""Hooks MindSpore. Each part names the private functions that it replaces."""

import os

import mindspore

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.mindspore import capture_modes, compiled, dispatch, gradients, printing, runs
from tensordbg.runtimes.mindspore.checking import eager
from tensordbg.runtimes.mindspore.framework import MindSpore
from tensordbg.runtimes.mindspore.nodes import Nodes


def install(engine: Engine) -> None:
    engine.positions.hide(os.path.dirname(mindspore.__file__))
    engine.frameworks.add(MindSpore(engine))
    nodes, inspector, calls = Nodes(engine), eager.Inspector(engine), runs.Runs(engine)
    graphs = compiled.Compiled(engine, calls, inspector)
    dispatch.install(engine, nodes, inspector)
    runs.install(engine, calls, inspector, graphs.call)
    gradients.install(engine, nodes, inspector, calls)
    compiled.install(engine, calls, graphs)
    capture_modes.install(engine)
    eager.follow_host(engine, inspector)
    printing.install(engine)

    def say_what_is_not_checked() -> None:
        for name in sorted(engine.checks.by_node.on & {"index", "cut-gradient"}):
            engine.checks.cannot_watch(f"The check {name} does not look at MindSpore's ops.")

    engine.checks.on_change.append(say_what_is_not_checked)
    say_what_is_not_checked()

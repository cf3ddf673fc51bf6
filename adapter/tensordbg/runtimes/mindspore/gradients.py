"""The two halves of `grad` and `value_and_grad`, and each derivative within the second."""

import functools
from typing import Any

from mindspore.ops.composite import base
from mindspore.ops.function.grad import grad_func

from tensordbg.checks.harm import LOSS
from tensordbg.engine.engine import Engine
from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.checking.eager import Inspector
from tensordbg.runtimes.mindspore.links import Note, links
from tensordbg.runtimes.mindspore.nodes import Nodes
from tensordbg.runtimes.mindspore.runs import Runs
from tensordbg.runtimes.mindspore.state import is_seen, state
from tensordbg.runtimes.patching import replaces


def install(engine: Engine, nodes: Nodes, inspector: Inspector, runs: Runs) -> None:
    forward, backward = base._pynative_func_grad_forward, base._pynative_func_grad_backward
    checks, untraced = engine.checks, engine.host.untraced

    def before(name: str, note: Note | None, gradients: Any) -> None:
        with tensors.unseen():
            untraced(nodes.guard.call, nodes.before_derivative, name, note and note.origin, gradients)

    def after(node: str, note: Note | None, is_watched: bool, found: Any, given: Any) -> None:
        with tensors.unseen():
            if checks.is_on:
                untraced(checks.guard.call, inspector.after_derivative, node, note, given, found)
            if is_watched:
                untraced(nodes.guard.call, nodes.after_derivative, given, found)

    def follow(roots: Any) -> None:
        is_watched = engine.sees_eager_ops and not state.is_replaying
        for node, note in links.walk(roots) if is_watched or checks.is_on else ():
            node.register_hook(functools.partial(after, node.name(), note, is_watched))
            if is_watched:
                node.register_prehook(functools.partial(before, node.name(), note))

    @replaces(base, "_pynative_func_grad_forward")
    def forward_in_run(fn: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_seen(engine.thread):
            return forward(fn, *args, **kwargs)
        with runs.call("grad", None, args, is_gradient=True):
            outputs = forward(fn, *args, **kwargs)
        with tensors.unseen():
            untraced(nodes.guard.call, follow, outputs)
        for loss in tensors.tensors_in(outputs)[:1]:
            runs.steps.note_loss(loss)
            if checks.is_on and inspector.ledger.entries and loss.size == 1:
                checks.guard.call(inspector.trail.reaches, loss, LOSS)
        return outputs

    @replaces(base, "_pynative_func_grad_backward")
    def backward_in_run(*args: Any) -> Any:
        if not is_seen(engine.thread):
            return backward(*args)
        outer, state.is_in_backward = state.is_in_backward, True
        state.depth += 1
        try:
            return backward(*args)
        finally:
            state.is_in_backward = outer
            state.depth -= 1

    # For `vjp`.
    grad_func._pynative_func_grad_forward = forward_in_run
    grad_func._pynative_func_grad_backward = backward_in_run

"""Tells `cut-gradient` of each loss, and of the weights that an optimizer is about to train."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim import optimizer

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch import runs, tensors
from tensordbg.runtimes.pytorch.paths import Paths

_LOSSES = "losses"


def install(engine: Engine) -> None:
    make_grads, prepare = torch.autograd._make_grads, optimizer.Optimizer._patch_step_function
    by_node, guard, optimizers = engine.checks.by_node, engine.checks.guard, weakref.WeakSet[Any]()

    def examine(losses: Sequence[Any], trained: Sequence[Any]) -> None:
        if watch := engine.thread.eager:
            weights = [
                w
                for each in trained
                for group in each.param_groups
                for w in group["params"]
                if w.requires_grad
            ]
            with tensors.unseen():
                names = [Paths.of(watch).weight(each) or str(tensors.spec_of(each)) for each in weights]
            by_node.examine_eager_gradient(losses, zip(names, weights, strict=True))

    @replaces(optimizer.Optimizer, "_patch_step_function")
    def prepare_and_note(self: Any) -> None:
        prepare(self)
        if not is_dynamo_compiling():
            optimizers.add(self)

    @replaces(torch.autograd, "_make_grads")
    def note_losses(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and "cut-gradient" in by_node.on and (watch := engine.thread.eager):
            losses = [each for each in outputs if isinstance(each, torch.Tensor)]
            watch.notes.setdefault(_LOSSES, []).extend(losses)
            # Autograd is about to refuse it, so no optimizer will step.
            if not any(each.requires_grad for each in losses):
                guard.call(examine, losses, list(optimizers))
        return make_grads(outputs, *args, **kwargs)

    def before_step(stepping: Any, *_: object) -> None:
        if not is_dynamo_compiling() and "cut-gradient" in by_node.on and (watch := engine.thread.eager):
            guard.call(examine, watch.notes.get(_LOSSES, []), [stepping])

    optimizer.register_optimizer_step_pre_hook(before_step)
    for hook in (prepare_and_note, note_losses, before_step):
        runs.never_compile(hook)

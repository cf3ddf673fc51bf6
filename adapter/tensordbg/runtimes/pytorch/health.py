"""Training steps for health: an optimizer's, or a block without gradients that follows `backward`."""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tensordbg.engine.engine import Engine
from tensordbg.engine.health.monitor import Step, Weight
from tensordbg.engine.health.naming import ParameterNames
from tensordbg.runtimes.pytorch import cuda, kernels, tensors


@dataclass
class _UnderWay:
    # Of the backward passes, whose gradients add up. None if one was missed, or was not of a number.
    loss: float | None = 0.0
    # What they reached, by identity.
    leaves: dict[int, Any] = field(default_factory=dict)
    # Each parameter, with copies from before the update.
    weights: list[tuple[Any, Weight]] = field(default_factory=list)
    scale: float = 1.0
    # How often the optimizer's closure has called `backward`, and how often anything has.
    closure_passes: int = 0
    passes: int = 0


class _Thread:
    step: _UnderWay | None = None
    # The identity of what a loss scaler last gave, and its scale.
    scaled = (0, 1.0)


class Steps:
    """The hooks call these only while health is on."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._health = engine.health
        self._names = ParameterNames(engine)
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._health.on_run_end.append(self._end_run)

    def note_scaled(self, loss: Any, scaler: Any) -> None:
        if (self._thread.step or self._health.is_due()) and not cuda.is_capturing():
            self._thread.scaled = (id(loss), self._health.measure(scaler.get_scale) or 1.0)

    def before_backward(self, roots: Sequence[Any], has_missed_one: bool) -> None:
        thread = self._thread
        if thread.step and thread.step.weights and not self.optimizers and not self._health.is_due():
            # In a script whose runs never end, the weights would be copied at every step.
            thread.step = None
        elif not thread.step and self._health.is_due():
            thread.step = _UnderWay(None if has_missed_one else 0.0)
        if thread.step:
            self._measure(
                self._note_loss, thread.step, roots, not thread.step.leaves or self._health.is_due()
            )

    def after_backward(self) -> None:
        if (step := self._thread.step) and not self.optimizers:
            self._measure(self._keep_weights, step, step.leaves.values())
            step.weights.sort(key=lambda each: each[1].name)

    def before_step(self, optimizer: Any, has_gradients: bool) -> None:
        thread = self._thread
        if not (
            step := thread.step
            or (_UnderWay(None if has_gradients else 0.0) if self._health.is_due() else None)
        ):
            return
        thread.step, others = step, {id(each) for other in self.optimizers for each in _parameters(other)}
        # One that gets a gradient and is in no optimizer is just what the user has to see.
        forgotten = [
            p for p in step.leaves.values() if isinstance(p, torch.nn.Parameter) and id(p) not in others
        ]
        self._measure(self._keep_weights, step, [*_parameters(optimizer), *forgotten])
        # A fused optimizer unscales the gradients itself.
        if (scale := getattr(optimizer, "grad_scale", None)) is not None and not cuda.is_capturing():
            step.scale = self._health.measure(float, scale) or 1.0

    def after_step(self) -> None:
        step, self._thread.step = self._thread.step, None
        if step:
            self._measure(self._take, step)

    def skip_step(self) -> None:
        self._thread.step = None

    @property
    def _thread(self) -> _Thread:
        return self._health.under_way(_Thread)

    def _end_run(self, is_last: bool) -> None:
        if not self.optimizers and self._thread.step and self._thread.step.weights and not is_last:
            self.after_step()

    def _measure(self, work: Any, *args: Any) -> None:
        if cuda.is_capturing():
            self._thread.step = None
            return self._health.cannot_measure("The steps in a CUDA graph are not measured.")
        with tensors.unseen(), torch._C._ExcludeDispatchKeyGuard(kernels.KEYS):
            self._health.measure(work, *args)

    def _note_loss(self, step: _UnderWay, roots: Sequence[Any], seeks_leaves: bool) -> None:
        step.passes, step.closure_passes = (
            step.passes + 1,
            step.closure_passes + bool(step.weights and self.optimizers),
        )
        scaled, scale = self._thread.scaled
        root: Any = roots[0] if len(roots) == 1 else None
        is_number = type(root) is torch.Tensor and root.numel() == 1 and root.is_floating_point()
        is_known = is_number and step.loss is not None
        step.loss = step.loss + root.item() / (scale if scaled == id(root) else 1) if is_known else None
        waiting = [each.grad_fn for each in roots if seeks_leaves and getattr(each, "grad_fn", None)]
        seen = set(waiting)
        while waiting:
            function = waiting.pop()
            if type(function).__name__ == "AccumulateGrad":
                step.leaves[id(function.variable)] = function.variable
            following = [each for each, _ in function.next_functions if each and each not in seen]
            seen.update(following)
            waiting += following

    def _keep_weights(self, step: _UnderWay, given: Iterable[Any]) -> None:
        trained = list({id(each): each for each in given if each.requires_grad}.values())
        if any(not tensors.is_dense(each) for each in trained):
            self._health.cannot_measure("Parameters that are sharded, sparse or quantized are left out.")
        parameters = list(filter(tensors.is_dense, trained))
        if not self._health.may_copy(parameters):
            return
        step.weights = [
            (each, Weight(name, each.detach().clone(), gradient=_gradient(each)))
            for each, name in zip(parameters, self._names.of(parameters), strict=True)
        ]

    def _take(self, step: _UnderWay) -> None:
        for parameter, weight in step.weights:
            weight.after = parameter.detach()
            weight.gradient = _gradient(parameter) if step.closure_passes else weight.gradient
        weights = [weight for _, weight in step.weights]
        # A line search has no one loss.
        loss = step.loss if step.passes and step.closure_passes < 2 else None
        self._health.take(Step(self._engine.last_run + 1, weights, loss, step.scale))


def _parameters(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _gradient(parameter: Any) -> Any:
    """With none, it is as if all its elements were zeros that are not stored."""
    return parameter.new_empty(0) if parameter.grad is None else parameter.grad.detach().clone()

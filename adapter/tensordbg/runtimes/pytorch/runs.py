"""Where PyTorch's runs end. These hooks are always in place, so each costs very little.

Dynamo traces through them. `is_dynamo_compiling` comes first, so that it finds nothing else.
"""

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import _C
from torch._C._dynamo import eval_frame
from torch.compiler import is_dynamo_compiling
from torch.optim import optimizer

from tensordbg.engine.engine import Engine
from tensordbg.engine.faults import Guard
from tensordbg.engine.positions import Owner
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch.health import Steps
from tensordbg.runtimes.pytorch.mode import state

BeforeBackward = Callable[[Any, contextlib.ExitStack], None]
OPTIMIZER_STEP = optimizer.Optimizer.profile_hook_step(lambda: None).__code__


class Progress(threading.local):
    """Of this thread's run."""

    # For all threads, once the script has made one.
    has_optimizer = False
    is_in_module = False
    has_backward = False
    has_compiled_call = False
    # A weak reference to the innermost module that is being called, and the same of those around it.
    modules: Any = None
    is_in_optimizer = False
    # How many of the user's frames there were when the backward pass began.
    backward_depth = 0


progress = Progress()
# While a check is on: each takes an optimizer, the way to step it, and whether that runs a closure.
around_steps: list[Callable[[Any, Callable[[], Any], bool], Any]] = []
# By a module's identity, the shape and type of what it last returned: to explain an error just after.
last_results: dict[int, tuple[Any, Any] | None] = {}


def end_run(engine: Engine) -> None:
    progress.has_backward = progress.has_compiled_call = False
    engine.end_eager_run()
    if engine.sees_eager_ops or state.is_on:
        engine.visit_thread()


def is_in_custom_function() -> bool:
    """The `forward` of an `autograd.Function`, such as a checkpoint's, has both kinds of gradient off."""
    return not _C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def is_inference() -> bool:
    return not (torch.is_grad_enabled() or is_in_custom_function() or _C._current_autograd_node())


def never_compile(hook: Any) -> None:
    """Its own frame, that is. Dynamo still compiles what it calls, and still traces through it."""
    actions = eval_frame._FrameAction
    eval_frame.set_code_exec_strategy(
        hook.__code__, eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
    )


def install(engine: Engine, before_backward: BeforeBackward) -> None:
    # After a graph break, Dynamo would compile our own work, and may fail to.
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(Guard.call.__code__, eval_frame._FrameExecStrategy(skip, skip))
    _follow_modules(engine)
    steps = Steps(engine)
    _follow_backward(engine, before_backward, steps)
    _follow_scalers(engine, steps)
    _follow_optimizers(engine, steps, _follow_hand_written_steps(engine))


def _shapes(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Not of a subclass or under a trace, where sizes may be symbols."""
    shapes: tuple[Any, ...] = ()
    for each in () if _C._get_tracing_state() else arguments:
        if type(each) is torch.Tensor and not each.is_nested:
            shapes += (each.shape,)
    return shapes


def _follow_modules(engine: Engine) -> None:
    call_module, thread, observer = torch.nn.Module.__call__, engine.thread, engine.observer
    checks, refer = engine.checks, weakref.ref

    @replaces(torch.nn.Module, "__call__")
    def call_in_run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if state.is_compiled:
            return call_module(self, *args, **kwargs)
        # As the original does, so that a call has no more frames than before.
        call = self._call_impl if self._compiled_call_impl is None else self._compiled_call_impl
        outer = progress.modules
        if progress.is_in_module or thread.is_looking:
            progress.modules = (refer(self), outer)
            try:
                result = call(*args, **kwargs)
            finally:
                progress.modules = outer
        else:
            # A frozen TorchScript module has none.
            what = (vars(self).get("training"), torch.is_grad_enabled())
            observer.begin_step(type(self).__name__, what, _shapes((*args, *kwargs.values())))
            if engine.sees_eager_ops or state.is_on or state.is_checking != checks.is_on:
                engine.visit_thread()
            if engine.needs_eager_nodes:
                engine.note_arguments(self.forward, args, kwargs)
            ends_run = not torch.is_grad_enabled() and not state.is_in_graph and is_inference()
            thread.is_mid_run |= ends_run
            progress.is_in_module, progress.modules = True, (refer(self), outer)
            try:
                result = call(*args, **kwargs)
            finally:
                progress.is_in_module, progress.modules = False, outer
            if ends_run:
                end_run(engine)
        is_plain = type(result) is torch.Tensor and not result.is_nested and not _C._get_tracing_state()
        last_results[id(self)] = (result.shape, result.dtype) if is_plain else None
        return result

    never_compile(call_in_run)
    # Dynamo traces this in its place, which saves asking on each call whether Dynamo is tracing.
    vars(call_in_run)["_torchdynamo_inline"] = call_module


def _follow_backward(engine: Engine, before_backward: BeforeBackward, steps: Steps) -> None:
    run_backward, health = torch.autograd._engine_run_backward, engine.health

    @replaces(torch.autograd, "_engine_run_backward")
    def run_backward_here(t_outputs: Any, *args: Any, **kwargs: Any) -> Any:
        had_backward, progress.has_backward = progress.has_backward, True
        if not (engine.is_armed or engine.sees_eager_ops or state.is_on or health.is_on):
            return run_backward(t_outputs, *args, **kwargs)
        with contextlib.ExitStack() as stack:
            is_own = not (state.is_compiled or engine.thread.is_looking or progress.is_in_module)
            if is_own and engine.sees_eager_ops and _C._current_autograd_node() is None:
                engine.observer.begin_step("backward")
                stack.callback(engine.observer.end_step)
            if (
                is_own
                and health.is_on
                and kwargs.get("accumulate_grad")
                and _C._current_autograd_node() is None
            ):
                steps.before_backward(t_outputs, had_backward)
                stack.callback(steps.after_backward)
            engine.visit_thread()
            # Autograd puts this thread's modes back as they were when it returns.
            stack.callback(engine.visit_thread)
            # A device's derivatives would run on a thread that has neither the run nor the user's frames.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            if engine.needs_eager_nodes and not (state.is_compiled or engine.thread.is_looking):
                before_backward(t_outputs, stack)
            return run_backward(t_outputs, *args, **kwargs)

    never_compile(run_backward_here)


def _follow_scalers(engine: Engine, steps: Steps) -> None:
    scale, update_scale = torch.amp.GradScaler.scale, torch.amp.GradScaler.update

    @replaces(torch.amp.GradScaler, "scale")
    def scale_and_note(self: Any, *args: Any, **kwargs: Any) -> Any:
        scaled = scale(self, *args, **kwargs)
        if not is_dynamo_compiling() and engine.health.is_on:
            steps.note_scaled(scaled, self)
        return scaled

    @replaces(torch.amp.GradScaler, "update")
    def update_and_end_skipped_step(self: Any, *args: Any, **kwargs: Any) -> None:
        update_scale(self, *args, **kwargs)
        if (
            not is_dynamo_compiling()
            and progress.has_backward
            and not (state.is_compiled or state.is_in_graph)
        ):
            steps.skip_step()
            end_run(engine)

    never_compile(scale_and_note)
    never_compile(update_and_end_skipped_step)


def _follow_optimizers(
    engine: Engine, steps: Steps, stop_following_hand_written_steps: Callable[[], None]
) -> None:
    prepare, health = optimizer.Optimizer._patch_step_function, engine.health
    hook_step, observed = optimizer.Optimizer.profile_hook_step, set[int]()

    def before_step(stepping: Any, *_: object) -> None:
        if not is_dynamo_compiling() and health.is_on and not (state.is_compiled or state.is_in_graph):
            steps.before_step(stepping, progress.has_backward)
        # After accumulated gradients, the first step comes when nothing is observed any longer.
        if is_dynamo_compiling() or (id(stepping) in observed and not engine.sees_eager_ops):
            return
        if not (state.is_compiled or engine.thread.is_looking):
            if id(stepping) not in observed:
                observed.add(id(stepping))
                weakref.finalize(stepping, observed.discard, id(stepping))
            engine.observer.begin_step(type(stepping).__name__)

    def after_step(*_: object) -> None:
        if is_dynamo_compiling() or state.is_compiled or state.is_in_graph or engine.thread.is_looking:
            return
        # One optimizer may wrap another, or step in a hook in the middle of the backward pass.
        depth, frame = 0, sys._getframe()
        while frame := frame.f_back:  # type: ignore[assignment]
            depth += frame.f_code is OPTIMIZER_STEP
        if depth == 1 and _C._current_autograd_node() is None:
            if health.is_on:
                steps.after_step()
            end_run(engine)

    def checked(step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def step_and_check(self: Any, *args: Any, **kwargs: Any) -> Any:
            if (
                is_dynamo_compiling()
                or state.is_compiled
                or not engine.checks.is_on
                or engine.thread.is_looking
            ):
                return step(self, *args, **kwargs)
            has_closure = any(map(callable, (*args, *kwargs.values())))
            return around_steps[0](self, functools.partial(step, self, *args, **kwargs), has_closure)

        never_compile(step_and_check)
        return step_and_check

    optimizer.Optimizer.profile_hook_step = staticmethod(lambda step: hook_step(checked(step)))

    @replaces(optimizer.Optimizer, "_patch_step_function")
    def prepare_and_note(self: Any) -> None:
        prepare(self)
        if not is_dynamo_compiling():
            Progress.has_optimizer = True
            steps.optimizers.add(self)
            stop_following_hand_written_steps()

    optimizer.register_optimizer_step_post_hook(after_step)
    optimizer.register_optimizer_step_pre_hook(before_step)
    for hook in (before_step, after_step, prepare_and_note):
        never_compile(hook)


def _follow_hand_written_steps(engine: Engine) -> Callable[[], None]:
    """Without an optimizer, the step is the user's `no_grad` block that follows the backward pass."""
    leave_block = torch.no_grad.__exit__

    @replaces(torch.no_grad, "__exit__")
    def leave_and_end_step(self: Any, *args: Any) -> None:
        leave_block(self, *args)
        if is_dynamo_compiling() or not progress.has_backward:
            return
        is_watchable = not (args[0] or state.is_compiled or state.is_in_graph or engine.thread.is_looking)
        caller = sys._getframe(1)
        # As a decorator, it is left by a wrapper of PyTorch's.
        decorated = caller.f_locals.get("func") if caller.f_code.co_name == "decorate_context" else None
        is_users = (
            engine.positions.owner(getattr(decorated, "__code__", caller.f_code).co_filename) is Owner.USER
        )
        if is_watchable and is_users and _C._current_autograd_node() is None:
            end_run(engine)

    never_compile(leave_and_end_step)
    return lambda: setattr(torch.no_grad, "__exit__", leave_block)

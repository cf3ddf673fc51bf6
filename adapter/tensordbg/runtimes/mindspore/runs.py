"""Where runs end: with the outermost call of a cell or a compiled function, or with an optimizer's step."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from mindspore import context, nn
from mindspore.experimental import optim

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.checking.eager import Inspector
from tensordbg.runtimes.mindspore.health import Steps
from tensordbg.runtimes.mindspore.links import links
from tensordbg.runtimes.mindspore.state import is_seen, state
from tensordbg.runtimes.patching import replaces

OPTIMIZERS = (nn.Optimizer, optim.Optimizer)


class Runs:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.steps = Steps(engine)

    @contextlib.contextmanager
    def call(self, title: str, what: object, args: Any, is_gradient: bool = False) -> Iterator[None]:
        """A gradient's run goes on to the optimizer's step, or else to the next gradient."""
        engine, is_outermost = self._engine, not state.depth
        if is_outermost:
            if is_gradient and state.has_gradient:
                self._end()
            engine.observer.begin_step(
                title, what, tuple(each.shape for each in tensors.tensors_in(args)[:8])
            )
            if engine.sees_eager_ops:
                engine.visit_thread()
            engine.thread.is_mid_run = True
        state.depth += 1
        try:
            yield
        finally:
            state.depth -= 1
        if is_outermost:
            state.has_gradient |= is_gradient
            if state.has_optimizer or not state.has_gradient:
                self._end()

    def _end(self) -> None:
        state.has_gradient = state.has_optimizer = False
        links.clear()
        self._engine.end_eager_run()


def install(engine: Engine, runs: Runs, inspector: Inspector, call_compiled: Callable[..., Any]) -> None:
    call_cell, thread, checks = nn.Cell.__call__, engine.thread, engine.checks

    def call_in_scope(cell: Any, args: Any, kwargs: Any) -> Any:
        state.cells = (cell, outer := state.cells)
        try:
            if context._get_mode() == context.GRAPH_MODE:
                return call_compiled(cell, type(cell).__name__, call_cell, call_cell, (cell, *args), kwargs)
            return call_cell(cell, *args, **kwargs)
        finally:
            state.cells = outer

    def step(optimizer: Any, args: Any, kwargs: Any) -> Any:
        gradients, weights = tensors.tensors_in([args, kwargs]), list(optimizer.parameters)
        if checks.is_on:
            checks.guard.call(inspector.before_step, gradients)
        state.is_in_optimizer, state.has_optimizer = True, state.has_optimizer or not state.is_replaying
        try:
            with runs.steps.around_step(weights, gradients):
                result = call_in_scope(optimizer, args, kwargs)
        finally:
            state.is_in_optimizer = False
        if checks.is_on:
            checks.guard.call(inspector.after_step, optimizer, weights, gradients)
        return result

    @replaces(nn.Cell, "__call__")
    def call_in_run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_seen(thread):
            return call_cell(self, *args, **kwargs)
        call = step if isinstance(self, OPTIMIZERS) and not state.is_in_optimizer else call_in_scope
        if state.depth:
            return call(self, args, kwargs)
        shown = () if call is step else args
        with runs.call(type(self).__name__, self.training, shown, is_gradient=self.requires_grad):
            if engine.needs_eager_nodes and shown:
                with tensors.unseen():
                    engine.note_arguments(self.construct, args, kwargs)
            return call(self, args, kwargs)

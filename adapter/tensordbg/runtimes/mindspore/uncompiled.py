"""Running a compiled function's Python in its place: for its nodes, or once more and without a trace."""

import builtins
import contextlib
from collections.abc import Iterator

import mindspore
from mindspore.graph import api

from tensordbg.runtimes.mindspore import tensors
from tensordbg.runtimes.mindspore.state import state


@contextlib.contextmanager
def as_python(is_on: bool = True) -> Iterator[None]:
    outer, state.is_in_graph = state.is_in_graph, is_on
    try:
        yield
    finally:
        state.is_in_graph = outer


@contextlib.contextmanager
def repeating() -> Iterator[None]:
    """It prints nothing, leaves the generator as it was, and is part of no run or gradient."""
    outer, random, executor, show = (
        dict(vars(state)),
        mindspore.get_rng_state(),
        api._pynative_executor,
        builtins.print,
    )
    had_gradients, could_have = executor.grad_flag(), executor.enable_grad()
    vars(state).update(
        is_replaying=True,
        is_in_graph=True,
        is_unseen=False,
        is_in_backward=False,
        is_in_optimizer=False,
        depth=1,
    )
    builtins.print = lambda *args, **kwargs: None if state.is_replaying else show(*args, **kwargs)
    executor.set_enable_grad(not had_gradients)
    try:
        yield
    finally:
        executor.set_enable_grad(could_have)
        executor.set_grad_flag(had_gradients)
        builtins.print = show
        vars(state).clear()
        vars(state).update(outer)
        with tensors.unseen():
            mindspore.set_rng_state(random)

"""Each op that the dispatch mode sees, as a node: its name, its pass, its inputs and its outputs."""

import contextlib
import enum
import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch.utils import checkpoint

from tensordbg.engine import naming
from tensordbg.engine.eager import Attempt, EagerWatch
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure
from tensordbg.engine.origins import Capture, Mark
from tensordbg.graph.node import Origin, Pass
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.pytorch import cuda, draws, memory, mode, ops, runs, tensors
from tensordbg.runtimes.pytorch.checking.computing import Computation
from tensordbg.runtimes.pytorch.gradients import Links
from tensordbg.runtimes.pytorch.memory import Memory, Region
from tensordbg.runtimes.pytorch.paths import Paths
from tensordbg.runtimes.pytorch.sketching import Makers


class _Within(enum.Enum):
    OPTIMIZER = enum.auto()
    CHECKPOINT = enum.auto()
    BACKWARD = enum.auto()
    PRINTING = enum.auto()


@dataclass(frozen=True, slots=True)
class _Begun:
    watch: EagerWatch
    attempt: Attempt
    inputs: list[Tensor]
    written: list[Any]


class Nodes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._guard = engine.guard("stopping at PyTorch's ops")
        self._links = Links()
        self._makers: weakref.WeakKeyDictionary[EagerWatch, Makers] = weakref.WeakKeyDictionary()
        engine.origins.mark(torch.nn.Module._call_impl.__code__, lambda f: Mark(subject=f.f_locals["self"]))
        for within, code in [
            (_Within.OPTIMIZER, runs.OPTIMIZER_STEP),
            (_Within.CHECKPOINT, checkpoint.CheckpointFunction.backward.__code__),
            (_Within.CHECKPOINT, _inner_function(checkpoint, "recompute_fn")),
            (_Within.BACKWARD, torch.autograd.graph._engine_run_backward.__code__),
            (_Within.BACKWARD, torch.autograd._make_grads.__code__),
            (_Within.PRINTING, torch._tensor_str._str.__code__),
        ]:
            engine.origins.mark(code, _always(Mark(subject=within)))

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        engine = self._engine
        if (wants_op := engine.gears.wants_op) and not wants_op((op := ops.describe(function)).name):
            mode.state.sequence = torch._C._autograd._get_sequence_nr()
            if op.written or op.inner_keys or "training" in op.parameters:
                return mode.run_unseen(function, args, kwargs)
            return function(*args, **kwargs)
        begun = engine.needs_eager_nodes and engine.host.untraced(
            self._guard.call, self._begin, function, args, kwargs
        )
        if not begun:
            return mode.run_unseen(function, args, kwargs)
        op, draw = ops.describe(function), None
        if op.is_random and mode.state.is_in_graph and mode.state.draws_like_inductor:
            # The frames above this one are the mode's, and then the caller's.
            draw = self._guard.call(
                draws.as_compiled, self._engine, op, op.named(args, kwargs), sys._getframe(2)
            )
        try:
            call = (
                functools.partial(draw, *args, **kwargs)
                if draw
                else functools.partial(op.call, function, args, kwargs)
            )
            result = begun.watch.execute(begun.attempt.node, call, _wait)
        except Exception as error:
            self._guard.call(self._fail, begun, error)
            raise
        self._engine.host.untraced(self._guard.call, self._finish, begun, result)
        return result

    def sketch(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """As `run`, for an op that only the source index wants. It runs just as it would have."""
        engine, guard, begun = self._engine, self._engine.observer.guard, None
        if not mode.is_sketch_wanted():
            mode.stop_sketching()
        elif not torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
            begun = engine.host.untraced(guard.call, self._begin, function, args, kwargs)
        result = function._op(*args, **kwargs)
        if begun:
            engine.host.untraced(guard.call, self._finish, begun, result)
        return result

    def keep_gradients(self, roots: Sequence[Any], stack: contextlib.ExitStack) -> None:
        """Until the stack closes, each node's outputs get the gradients that reach them."""

        def note(origin: Origin, gradients: Sequence[Any]) -> None:
            if watch := self._engine.thread.eager:
                with tensors.unseen():
                    for slot, gradient in enumerate(gradients):
                        if gradient is not None:
                            found = Memory.of(watch).find("gradient", tensors.unwrap(gradient)[0])
                            origin.gradients.setdefault(slot, []).append(found)

        for derivative, origin in self._guard.call(lambda: list(self._links.exact_links(roots))) or ():
            hook = functools.partial(note, origin)
            stack.enter_context(derivative.register_prehook(functools.partial(self._guard.call, hook)))

    def _begin(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Begun | None:
        engine, op = self._engine, ops.describe(function)
        thread, derivative = engine.thread, torch._C._current_autograd_node()
        # While a CUDA graph is captured, an op computes nothing. The index needs no values.
        is_wanted = (
            op.is_node and not thread.is_looking and not (engine.needs_eager_nodes and cuda.is_capturing())
        )
        if not is_wanted or mode.state.is_compiled or mode.is_tracing() or _is_compiled(derivative):
            return None
        arguments, watch = op.named(args, kwargs), engine.eager_run()
        given = [(name, tensor) for name, value in arguments.items() for tensor in ops.tensors_in(value)]
        capture, paths = watch.capture(), Paths.of(watch)
        if _Within.PRINTING in capture.subjects:
            return None
        with tensors.unseen():
            is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for _, tensor in given)
            pass_, forward, scope = self._classify(capture, paths, derivative, is_recorded)
        thread.is_mid_run |= watch.keeps_values and is_recorded and runs.progress.has_optimizer
        with engine.in_pass(pass_, forward):
            attempt = watch.begin(op.name, capture=capture, scope=scope)
        shown = arguments if watch.keeps_values else {}
        attributes = {name: _readable(v) for name, v in shown.items() if not ops.has_tensors(v)}
        attempt.node.attributes = lambda: attributes
        self._links.note(attempt.node.origin, watch.run.number, runs.is_in_custom_function())
        with tensors.unseen():
            if watch.keeps_values and op.is_repeatable:
                attempt.node.compute = Computation(function, arguments)
            inputs = [self._input(watch, name, paths.weight(tensor), tensor) for name, tensor in given]
            written = op.written_tensors(arguments)
            for tensor in written:
                memory.before_write(tensor)
        return _Begun(watch, attempt, inputs, written)

    def _input(self, watch: EagerWatch, parameter: str, weight: str, value: Any) -> Tensor:
        if weight and not watch.keeps_values:
            # Its name says more than the op that initialized it.
            return Tensor(weight, tensors.spec_of(value))
        return self._records(watch).find(weight or parameter, value)

    def _records(self, watch: EagerWatch) -> Memory | Makers:
        if watch.keeps_values:
            return Memory.of(watch)
        return self._makers.get(watch) or self._makers.setdefault(watch, Makers())

    def _classify(
        self, capture: Capture, paths: Paths, derivative: Any, is_recorded: bool
    ) -> tuple[Pass, Origin | None, str]:
        """The pass, the forward node, and the scope to use if there is none."""
        scope, subjects = paths.scope(capture), capture.subjects
        if derivative is None and subjects[:1] == [_Within.BACKWARD]:
            return "backward", None, ""
        if derivative is None:
            # A closure's forward pass runs within the optimizer's step.
            is_update = subjects[:1] == [_Within.OPTIMIZER] and not is_recorded
            return "update" if is_update else "forward", None, scope
        if _first_of(subjects, _Within.CHECKPOINT, _Within.BACKWARD) is _Within.CHECKPOINT:
            return "backward", None, f"recomputed/{scope or naming.function_scope(capture.stack)}"
        if hasattr(derivative, "variable"):
            return "backward", None, paths.weight(derivative.variable) or "AccumulateGrad"
        return "backward", self._links.forward(derivative), derivative.name().rpartition(":")[2]

    def _finish(self, begun: _Begun, result: Any) -> None:
        with tensors.unseen():
            # An op that only writes, such as a `foreach` one, shows what it wrote.
            values = list(ops.tensors_in(result)) or begun.written
            written, records = set(map(id, begun.written)), self._records(begun.watch)
            outputs = [records.add("", value, id(value) in written) for value in values]
            regions = list(map(Region.of, begun.written))
        begun.watch.finish(begun.attempt, begun.inputs, outputs, regions)

    def _fail(self, begun: _Begun, error: Exception) -> None:
        Failure(begun.watch, begun.watch.fail(begun.attempt, begun.inputs)).attach(error)


def _wait(result: object) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _always(mark: Mark) -> Callable[[FrameType], Mark]:
    return lambda frame: mark


def _inner_function(module: ModuleType, name: str) -> Any:
    functions = (each for each in vars(module).values() if isinstance(each, FunctionType))
    constants = (constant for function in functions for constant in function.__code__.co_consts)
    return next(each for each in constants if getattr(each, "co_name", "") == name)


def _first_of(subjects: Sequence[object], *wanted: _Within) -> object:
    return next((each for each in subjects if isinstance(each, _Within) and each in wanted), None)


def _is_compiled(derivative: Any) -> bool:
    """The backward half of a compiled function calls a few ops on buffers that it fills unseen."""
    return derivative is not None and derivative.name() == "CompiledFunctionBackward"


def _readable(value: object) -> object:
    return value if isinstance(value, int | float | None) else str(value)

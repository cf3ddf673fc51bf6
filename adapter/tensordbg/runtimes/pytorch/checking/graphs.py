"""Checks what Dynamo's compiled graphs give, forward and backward, and replays one that gave NaN or Inf."""

import contextlib
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import _C, fx

from tensordbg.checks.harm import WEIGHTS
from tensordbg.engine.checking.trail import Call, Slot
from tensordbg.engine.engine import Engine
from tensordbg.graph.run import Tensor, Unreproduced
from tensordbg.graph.site import Place
from tensordbg.runtimes.pytorch import cuda, draws, kernels, mode, ops, runs, tensors, traces
from tensordbg.runtimes.pytorch.checking import probes
from tensordbg.runtimes.pytorch.checking.records import Recorder, replayed
from tensordbg.runtimes.pytorch.mode import state
from tensordbg.runtimes.pytorch.runs import progress

_VERSION = operator.attrgetter("_version")


class CheckedGraph:
    def __init__(
        self, engine: Engine, recorder: Recorder, module: Any, places: Mapping[Any, tuple[Place, ...]]
    ) -> None:
        self._engine = engine
        self._recorder = recorder
        self._module = module
        self._places = places
        self._names = [traces.name_of(node)[1] for node in module.graph.nodes if node.op == "placeholder"]
        self._is_inductor = state.draws_like_inductor

    def around(self, compiled: Callable[..., Any], watch_closely: Callable[[], None]) -> Callable[..., Any]:
        checks = self._engine.checks

        def run_and_check(*inputs: Any) -> Any:
            if not checks.is_on or self._engine.thread.is_looking:
                return compiled(*inputs)
            counted = [each for each in inputs if type(each) in probes.PLAIN and not each.is_inference()]
            seeds, versions = _seeds(), list(map(_VERSION, counted))
            outputs = compiled(*inputs)
            written = list(itertools.compress(counted, map(operator.ne, versions, map(_VERSION, counted))))
            run = _Run(self, inputs, seeds, any(each.requires_grad for each in written), watch_closely)
            checks.guard.call(run.after_forward, list(outputs), written)
            return outputs

        runs.never_compile(run_and_check)
        return run_and_check


class _Run:
    def __init__(
        self,
        graph: CheckedGraph,
        inputs: Sequence[Any],
        seeds: list[Any],
        has_trained: bool,
        watch_closely: Callable[[], None],
    ) -> None:
        self._graph = graph
        self._recorder = graph._recorder
        self._inputs = inputs
        self._seeds = seeds
        self._has_trained = has_trained
        self._watch_closely = watch_closely
        self._number = graph._engine.last_run + 1
        self._is_grad_enabled = torch.is_grad_enabled()
        self._autocasts = [
            (kind, torch.get_autocast_dtype(kind))
            for kind in ("cpu", "cuda")
            if torch.is_autocast_enabled(kind)
        ]
        self._needs_grad = [getattr(each, "requires_grad", False) for each in inputs]

    def after_forward(self, outputs: list[Any], written: list[Any]) -> None:
        with tensors.unseen():
            bad = set(map(id, probes.bad_among([*outputs, *written])))
        slots = [Slot("", each, position=n) for n, each in enumerate(outputs) if id(each) in bad]
        slots += [
            Slot("", each, harm=WEIGHTS if each.requires_grad else None)
            for each in written
            if id(each) in bad
        ]
        if slots:
            self._report(slots, [], None)
        derivatives = [getattr(each, "grad_fn", None) for each in outputs]
        derivative = next(
            (each for each in derivatives if each and each.name() == "CompiledFunctionBackward"), None
        )
        if derivative:
            numbers = {n: each.output_nr for n, each in enumerate(outputs) if derivatives[n] is derivative}
            guard = self._graph._engine.checks.guard
            derivative.register_prehook(_pass_by_kernel)
            derivative.register_hook(lambda *given: guard.call(self._after_backward, numbers, *given))

    def _after_backward(self, numbers: dict[int, int], results: Sequence[Any], given: Sequence[Any]) -> None:
        with tensors.unseen(), _C._ExcludeDispatchKeyGuard(kernels.KEYS):
            bad = probes.bad_among([each for each in results if each is not None])
        if bad and self._inputs:
            incoming = {n: given[number] for n, number in numbers.items() if given[number] is not None}
            slots = [Slot("", each, position=_pattern(each)) for each in bad]
            self._report(slots, [Slot("gradient", each) for each in incoming.values()], list(incoming))
        # The loss keeps its graph's nodes alive, and with them this hook.
        self._inputs = ()

    def _report(self, outputs: list[Slot], gradients: list[Slot], roots: list[int] | None) -> None:
        graph = self._graph
        given = [
            Slot(name, each)
            for name, each in zip(graph._names, self._inputs, strict=True)
            if torch.is_tensor(each)
        ]
        others = [None if torch.is_tensor(each) else each for each in self._inputs]
        replay = functools.partial(
            self._replay, others, [each.value.device for each in (*given, *gradients)], roots
        )
        title = "compiled" if roots is None else "gradients/compiled"
        call = Call(title, self._number, graph, replay, self._watch_closely)
        self._recorder.trail.after_call(call, [*given, *gradients], outputs)

    def _replay(
        self, others: list[Any], devices: list[Any], roots: list[int] | None, records: Sequence[Tensor]
    ) -> dict[Hashable, Tensor]:
        if self._has_trained or not all(each.value is not None for each in records):
            raise Unreproduced(
                "it has overwritten its weights" if self._has_trained else "its inputs were not kept"
            )
        ledger, fresh = self._recorder.ledger, []
        with self._as_it_ran():
            for record, device in zip(records, devices, strict=True):
                fresh.append(record.value.to(device, copy=True))  # type: ignore[attr-defined]
                with tensors.unseen():
                    if probes.is_bad(fresh[-1]):
                        ledger.put(fresh[-1], record)
            remaining = iter(fresh)
            inputs = [
                next(remaining).requires_grad_(needs) if each is None else each
                for each, needs in zip(others, self._needs_grad, strict=True)
            ]
            outputs = _Interpreter(self._graph._module, self._graph._places).run(*inputs)
            found: dict[Hashable, Any] = dict(enumerate(outputs))
            if roots is not None:
                weights = [each for each, needs in zip(inputs, self._needs_grad, strict=True) if needs]
                results = torch.autograd.grad(
                    [outputs[n] for n in roots], weights, list(remaining), allow_unused=True
                )
                found = {_pattern(each): each for each in results if each is not None}
        return {
            key: self._recorder.trail.operand(Slot("", v)) for key, v in found.items() if torch.is_tensor(v)
        }

    @contextlib.contextmanager
    def _as_it_ran(self) -> Iterator[None]:
        """The caller has set the generators aside. We may be within a kernel, or in the backward pass."""
        torch.set_rng_state(self._seeds[0])
        for each in self._seeds[1:]:
            torch.cuda.set_rng_state(each)
        outer = (
            state.is_checking,
            state.is_sketching,
            state.is_in_kernel,
            replayed.is_on,
            progress.modules,
            progress.backward_depth,
        )
        state.is_in_kernel = False
        state.is_checking, state.is_sketching, replayed.is_on, progress.modules = True, False, True, None
        replayed.outer, progress.backward_depth = _C._current_autograd_node(), sys.maxsize
        try:
            with contextlib.ExitStack() as stack:
                included = _C.DispatchKeySet(_C.DispatchKey.BackendSelect).add(_C.DispatchKey.ADInplaceOrView)
                excluded = _autocast_keys()
                stack.enter_context(_C._ForceDispatchKeyGuard(included | kernels.KEYS, excluded))
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.set_grad_enabled(self._is_grad_enabled))
                stack.enter_context(torch.autograd.set_multithreading_enabled(False))
                stack.enter_context(mode.Mode(self._draw).on_top())
                for kind, dtype in self._autocasts:
                    stack.enter_context(torch.autocast(kind, dtype))
                mode.mend_keys(is_forced=True)
                yield
        except Unreproduced:
            raise
        except Exception as error:
            raise Unreproduced(f"running it again raised {type(error).__name__}: {error}") from None
        finally:
            (
                state.is_checking,
                state.is_sketching,
                state.is_in_kernel,
                replayed.is_on,
                progress.modules,
                progress.backward_depth,
            ) = outer
            replayed.places, replayed.outer = (), None

    def _draw(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        op, draw = ops.describe(function), None
        if op.is_random and self._graph._is_inductor:
            draw = draws.as_compiled(self._graph._engine, op, op.named(args, kwargs), sys._getframe(2))
        return draw(*args, **kwargs) if draw else op.call(function, args, kwargs)


class _Interpreter(fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any, places: Mapping[Any, tuple[Place, ...]]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._places = places

    def run_node(self, node: Any) -> Any:
        replayed.places = self._places.get(node, ())
        try:
            return super().run_node(node)
        finally:
            replayed.places = ()


def _pass_by_kernel(gradients: object) -> None:
    """A compiled derivative is looked at as a whole. Autograd restores the keys after each node."""
    if not state.is_sketching:
        _C._dispatch_tls_set_dispatch_key_included(kernels.KEY, False)


runs.never_compile(_pass_by_kernel)


def _autocast_keys() -> Any:
    return _C.DispatchKeySet(_C.DispatchKey.AutocastCPU).add(_C.DispatchKey.AutocastCUDA)


def _seeds() -> list[Any]:
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, cuda.generators())]


def _pattern(gradient: Any) -> Hashable:
    """The compiled graph orders its gradients in its own way, so each is known by where it is bad."""
    with tensors.unseen():
        return tuple(gradient.shape), hash(probes.stored(gradient).isfinite().cpu().numpy().tobytes())

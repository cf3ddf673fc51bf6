"""The places in PyTorch where a NaN or Inf does harm: the loss, the optimizer, and the host."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from tensordbg.checks.harm import GRADIENT, HOST, LOSS, WEIGHTS, Harm
from tensordbg.engine.checking.glances import glance
from tensordbg.engine.checking.scribe import Op
from tensordbg.engine.checking.trail import Slot
from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch import kernels, memory, mode, runs, tensors
from tensordbg.runtimes.pytorch.checking import overwrites, probes
from tensordbg.runtimes.pytorch.checking.forwards import Note
from tensordbg.runtimes.pytorch.checking.records import Recorder
from tensordbg.runtimes.pytorch.mode import state
from tensordbg.runtimes.pytorch.runs import progress

_STATE = Harm("weight", "the optimizer's state")
# In a stock optimizer, a bad momentum makes its weight bad in the same step.
_COUNTS, _COUNTS_AND_MOMENTA = {"step"}, {"step", "exp_avg", "momentum_buffer"}


def install(engine: Engine, recorder: Recorder) -> None:
    _follow_backward(engine, recorder)
    _follow_host(engine, recorder)
    optimizers = _Optimizers(engine, recorder)
    _follow_scalers(engine, recorder, optimizers.check_gradients)
    runs.around_steps.append(optimizers.around_step)


def _follow_backward(engine: Engine, recorder: Recorder) -> None:
    run_backward, guard = torch.autograd._engine_run_backward, engine.checks.guard

    def check_loss(roots: Any) -> None:
        for root in (tensors.unwrap(each)[0] for each in roots if isinstance(each, torch.Tensor)):
            if tensors.is_wrapper(root):
                engine.checks.cannot_watch(f"The ops of a {type(root).__name__} are not checked.")
            elif recorder.ledger.entries and root.numel() == 1:
                recorder.trail.reaches(root, LOSS)
        progress.backward_depth = len(glance(engine.positions))

    @replaces(torch.autograd, "_engine_run_backward")
    def check_and_run_backward(t_outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not engine.checks.is_on or state.is_compiled or torch._C._current_autograd_node():
            return run_backward(t_outputs, *args, **kwargs)
        guard.call(check_loss, t_outputs)
        try:
            # A device's derivatives would run on a thread that has none of this one's notes.
            with torch.autograd.set_multithreading_enabled(False):
                return run_backward(t_outputs, *args, **kwargs)
        except RuntimeError as error:
            guard.call(overwrites.explain, engine, recorder, error, t_outputs)
            raise
        finally:
            recorder.notes.age()
            recorder.ledger.sweep()

    runs.never_compile(check_and_run_backward)


def _follow_host(engine: Engine, recorder: Recorder) -> None:
    """`item`, `float` and the like pass the kernel. These do not."""
    guard, entries = engine.checks.guard, recorder.ledger.entries
    to_numpy, to_list, reduce = torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.__reduce_ex__
    to_text = torch._tensor_str._str

    def check(tensor: Any) -> None:
        if not is_dynamo_compiling() and entries and engine.checks.is_on:
            guard.call(recorder.trail.reaches, tensor, HOST)

    @replaces(torch.Tensor, "numpy")
    def check_and_share(self: Any, **kwargs: Any) -> Any:
        check(self)
        if not is_dynamo_compiling() and engine.needs_eager_nodes:
            with tensors.unseen():
                engine.stop_guard.call(memory.before_write, self)
        return to_numpy(self, **kwargs)

    @replaces(torch.Tensor, "tolist")
    def check_and_list(self: Any) -> Any:
        check(self)
        return to_list(self)

    @replaces(torch.Tensor, "__reduce_ex__")
    def check_and_save(self: Any, proto: Any) -> Any:
        check(self)
        return reduce(self, proto)

    @replaces(torch._tensor_str, "_str")
    def check_and_print(self: Any, *args: Any, **kwargs: Any) -> Any:
        check(self)
        with engine.looking():
            return to_text(self, *args, **kwargs)

    for hook in (check, check_and_share, check_and_list, check_and_save, check_and_print):
        runs.never_compile(hook)


def _follow_scalers(engine: Engine, recorder: Recorder, check_gradients: Callable[[Any], None]) -> None:
    scale, step = torch.amp.GradScaler.scale, torch.amp.GradScaler.step
    scalers: weakref.WeakSet[Any] = weakref.WeakSet()
    recorder.trail.is_scaling = lambda: any(each.get_scale() > 1 for each in scalers)

    @replaces(torch.amp.GradScaler, "scale")
    def note_and_scale(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            scalers.add(self)
        return scale(self, *args, **kwargs)

    @replaces(torch.amp.GradScaler, "step")
    def check_and_step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            not is_dynamo_compiling()
            and recorder.ledger.entries
            and engine.checks.is_on
            and self.get_scale() <= 1
        ):
            engine.checks.guard.call(check_gradients, optimizer)
        return step(self, optimizer, *args, **kwargs)

    runs.never_compile(note_and_scale)
    runs.never_compile(check_and_step)


class _Optimizers:
    """PyTorch's own run many small ops, so after its first step each is one node."""

    def __init__(self, engine: Engine, recorder: Recorder) -> None:
        self._engine = engine
        self._recorder = recorder
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()

    def around_step(self, optimizer: Any, step: Callable[[], Any], has_closure: bool) -> Any:
        guard = self._engine.checks.guard
        # A fused optimizer is handed the scaler's verdict, and skips the step itself.
        if (
            self._recorder.ledger.entries
            and getattr(optimizer, "found_inf", None) is None
            and not has_closure
        ):
            guard.call(self.check_gradients, optimizer)
        is_stock = type(optimizer).__module__.startswith("torch.optim") and not has_closure
        is_one_node = is_stock and (optimizer in self._stepped or _is_fused(optimizer))
        self._stepped.add(optimizer)
        outer, progress.is_in_optimizer, state.is_quiet = progress.is_in_optimizer, True, is_one_node
        mode.sync()
        try:
            result = step()
            guard.call(self._after_step, optimizer, is_one_node)
        finally:
            progress.is_in_optimizer, state.is_quiet = outer, False
            mode.sync()
        return result

    def check_gradients(self, optimizer: Any) -> None:
        for weight, _ in _weights(optimizer):
            self._recorder.trail.reaches(weight.grad, GRADIENT)

    def _after_step(self, optimizer: Any, is_one_node: bool) -> None:
        recorder, owned = self._recorder, list[Any]()
        skipped = _COUNTS_AND_MOMENTA if is_one_node else _COUNTS
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    kept = optimizer.state.get(weight, {})
                    owned += (weight, *[each for name, each in kept.items() if name not in skipped])
        if is_one_node:
            note = Note("step", glance(self._engine.positions), None, ())
            recorder.notes.steps.append((torch._C._autograd._get_sequence_nr(), note, weakref.ref(optimizer)))
        with tensors.unseen(), torch._C._ExcludeDispatchKeyGuard(kernels.KEYS):
            bad = set(map(id, probes.bad_among(owned)))
            for kept in optimizer.state.values() if bad else ():
                bad.update(map(id, probes.bad_among(list(kept.values()))))
        for weight, group in _weights(optimizer) if bad else ():
            spoiled = [
                each for each in (weight, *optimizer.state.get(weight, {}).values()) if id(each) in bad
            ]
            if spoiled and is_one_node:
                self._record(optimizer, group, weight, spoiled)
            for each in spoiled:
                recorder.trail.reaches(each, WEIGHTS if each is weight else _STATE)

    def _record(self, optimizer: Any, group: dict[str, Any], weight: Any, spoiled: list[Any]) -> None:
        recorder = self._recorder
        name = recorder.slot(weight).name or "weight"
        earlier = [known for each in spoiled if (known := recorder.ledger.find(each))]
        if weight.is_cpu and weight.is_shared() and not (earlier or recorder.ledger.find(weight.grad)):
            doubt = "Another process may have written that, so no node here is blamed."
            self._engine.checks.cannot_watch(f"The shared parameter {name} holds NaN or Inf. {doubt}")
            return recorder.trail.mark_spoiled([Slot("", each) for each in spoiled])
        inputs = [Slot(f"{name}.grad", weight.grad), *(Slot("", each) for each in earlier)]
        settings = {key: value for key, value in group.items() if isinstance(value, int | float)}
        op = Op(type(optimizer).__name__, "update", attributes=settings)
        recorder.trail.record(op, inputs, [Slot("", each) for each in spoiled])
        return None


def _weights(optimizer: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    return ((w, group) for group in optimizer.param_groups for w in group["params"] if w.grad is not None)


def _is_fused(optimizer: Any) -> bool:
    return any(group.get("fused") for group in optimizer.param_groups)

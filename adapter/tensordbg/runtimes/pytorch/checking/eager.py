"""The kernel that every eager op passes. It is written for speed: pydevd traces each call made in it."""

import re
from cmath import isfinite
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import _C

from tensordbg.engine.checking.glances import glance
from tensordbg.engine.engine import Engine
from tensordbg.runtimes.pytorch import kernels, negation, ops
from tensordbg.runtimes.pytorch.checking.forwards import MOST_NOTES, Note
from tensordbg.runtimes.pytorch.checking.probes import SUMS
from tensordbg.runtimes.pytorch.checking.records import Recorder, replayed
from tensordbg.runtimes.pytorch.mode import Handler, state
from tensordbg.runtimes.pytorch.runs import progress

# They only hand on a NaN or Inf, which matters once there is a trail to keep up.
_MOVING = re.compile(
    r"(clone|cat|stack|relu|threshold_backward|neg|abs|index|index_select|gather|embedding|flip|roll|repeat|tanh"
    r"|sigmoid|gelu|silu|max_pool\w+|(slice|select)_backward|constant_pad_nd|tri[lu])_?"
)
# What they write does not depend on what was there.
_OVERWRITING = re.compile(r"(_foreach_)?(copy|fill|zero|bernoulli|normal|uniform|random|exponential)_")
_ALWAYS_FINITE = re.compile(r"(new_)?(ones|zeros|randn?|randint)(_like)?|bernoulli_?|zero_|arange|eye")
# Their slope is infinite somewhere, or they cannot be read back from their result.
_DELICATE = re.compile(
    r"(r?sqrt|pow|log\w{0,2}|div|reciprocal|exp|a(sin|cos|tan2)h?|std|\w*(vector_|^)norm|hypot)_?"
)
_MOST_COPIED = 1 << 14


@dataclass(frozen=True, slots=True)
class _Facts:
    function: Any
    call: Callable[..., Any]
    op: ops.Op
    is_view: bool
    is_moving: bool
    is_finite: bool
    is_delicate: bool
    reads_written: bool


def _learn(name: str) -> _Facts:
    function = kernels.overload(name)
    op = ops.describe(function)
    is_view = op.name in kernels.VIEWS
    is_moving, is_finite, is_delicate, is_overwriting = (
        bool(each.fullmatch(op.name)) for each in (_MOVING, _ALWAYS_FINITE, _DELICATE, _OVERWRITING)
    )
    reads_written = bool(op.written) and "out" not in op.written and not is_overwriting
    return _Facts(function, function._op, op, is_view, is_moving, is_finite, is_delicate, reads_written)


def new_kernel(engine: Engine, recorder: Recorder, sketch: Handler) -> Callable[..., Any]:
    checks, positions, notes, entries = (
        engine.checks,
        engine.positions,
        recorder.notes,
        recorder.ledger.entries,
    )
    include, no_functions, no_modes = (
        _C._dispatch_tls_set_dispatch_key_included,
        _C.DisableTorchFunction,
        _C._DisableTorchDispatch,
    )
    next_number, key, plain, strided = (
        torch._C._autograd._get_sequence_nr,
        kernels.KEY,
        torch.Tensor,
        torch.strided,
    )
    guarded, known, is_recorded = checks.guard.call, dict[str, _Facts](), recorder.ledger.has_any
    board, is_transformed = engine.board, _C._are_functorch_transforms_active

    def kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
        facts = known.get(name) or known.setdefault(name, _learn(name))
        # Each transform of `torch.func` sends the op here again, and the last with plain tensors.
        if state.is_in_kernel or not (state.is_checking or state.is_sketching) or is_transformed():
            with no_functions():
                return negation.call(facts.function, args, kwargs)
        # Excluding the key would also hide negated tensors from their kernel.
        include(key, False)
        state.is_in_kernel = True
        try:
            with no_functions():
                is_checked = checks.is_on and state.is_checking
                if is_checked and facts.is_view:
                    notes.number, is_checked = next_number(), False
                before = None
                if is_checked and facts.reads_written:
                    before = guarded(recorder.before_write, facts.op, args, kwargs, facts.is_delicate)
                result = (
                    sketch(facts.function, args, kwargs)
                    if state.is_sketching
                    else facts.call(*args, **kwargs)
                )
                if not is_checked:
                    return result
                if (number := next_number()) != notes.number or facts.op.written:
                    note = (facts.op.name, glance(positions), progress.modules, replayed.places)
                    if facts.is_delicate or facts.op.written or len(notes.forward) > MOST_NOTES:
                        guarded(remember, Note(*note), number, facts, args, result, before)
                    else:
                        notes.number, notes.forward[number - 1] = number, note
                if facts.is_finite or (facts.is_moving and (not entries or not guarded(is_recorded, args))):
                    return result
                with no_modes():
                    for each in result if type(result) is tuple else (result,):
                        if each is None or (type(each) is plain and each.dtype not in SUMS):
                            continue
                        if (
                            # Only under the guard does a native breakpoint know the sum for ours.
                            board.is_on
                            or type(each) is not plain
                            or not each.is_cpu
                            or each.layout is not strided
                            or each.is_nested
                        ):
                            break
                        if not isfinite(each.sum(dtype=SUMS[each.dtype]).item()):
                            break
                    else:
                        if result is not None and not (entries and facts.op.written):
                            return result
                guarded(recorder.after_op, facts.function, args, kwargs, result, before)
                return result
        finally:
            state.is_in_kernel = False
            include(key, state.is_checking or state.is_sketching)

    def remember(note: Note, number: int, facts: _Facts, args: Any, result: Any, before: Any) -> None:
        if facts.op.written and type(result) is plain and result.layout is strided and not result.is_nested:
            notes.writes.setdefault(torch._C._storage_address(result), []).append((number, note))
        if number != notes.number:
            if (
                facts.is_delicate
                and type(result) is plain
                and not result.is_nested
                and result.numel() <= _MOST_COPIED
            ):
                note = recorder.with_values(note, args, result, before, _MOST_COPIED)
                notes.weight += 64
            notes.number, notes.forward[number - 1] = number, note
        notes.weight += 1
        if notes.weight + len(notes.forward) > MOST_NOTES:
            notes.age()

    return kernel

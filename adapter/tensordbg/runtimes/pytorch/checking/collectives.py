"""NaN and Inf that travel between ranks. The rank that made one answers for it, and not those that get it.

A collective may finish long after its call, so what it has written is looked at only when blame gets there.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import _C
from torch.distributed import distributed_c10d as c10d
from torch.multiprocessing.reductions import StorageWeakRef

from tensordbg.checks.blame import Cause, Verdict
from tensordbg.checks.harm import SENT, SUMMED
from tensordbg.checks.spots import Spot
from tensordbg.engine.checking.glances import Forward, Glance, glance
from tensordbg.engine.engine import Engine
from tensordbg.graph.run import Source, Tensor
from tensordbg.runtimes.pytorch import kernels, negation, ops, tensors
from tensordbg.runtimes.pytorch.checking import probes
from tensordbg.runtimes.pytorch.checking.records import recorder_of

# In the ranks' shared store, from just before any of them first sends a bad value that it has a record of.
_KEY = "tensordbg/nonfinite"
_MOST_BEFORE_SWEEPING = 256


class _Arrival(NamedTuple):
    storage: StorageWeakRef
    op: str
    glance: Glance
    is_backward: bool


class _Collectives:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._recorder = engine, recorder_of(engine)
        self._ledger = self._recorder.ledger
        self._ledger.amend = self._with_arrival
        # By a storage's address, the latest collective to write it.
        self._arrivals: dict[int, _Arrival] = {}
        self._sweep_at = _MOST_BEFORE_SWEEPING

    def kernel(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._engine.checks.is_on and not self._engine.thread.is_looking:
            self._engine.checks.guard.call(self._before, ops.describe(function), args, kwargs)
        return negation.call(function, args, kwargs)

    def _before(self, op: ops.Op, args: Any, kwargs: Any) -> None:
        arguments, is_backward = op.named(args, kwargs), _C._current_autograd_node() is not None
        name, ledger = ops.COLLECTIVES[op.name], self._ledger
        with tensors.unseen():
            written = [each for each in op.written_tensors(arguments) if _is_plain(each)]
            given = [v for k, v in arguments.items() if k.startswith("input") or k == "tensors"]
            sent = [
                each
                for each in ops.tensors_in(given)
                if name != "recv" and ledger.entries and _is_plain(each)
            ]
            sent = [each for each in sent if ledger.has_any([each]) and probes.is_bad(each)]
            is_news = any(
                (known := ledger.find(each)) and not self._recorder.trail.is_on_purpose(known)
                for each in sent
            )
        if is_news and c10d.is_initialized():
            c10d._get_default_store().set(_KEY, "")
        # Summed gradients stay bad on this rank too, and do their harm only if they are applied.
        for each in sent if not (is_backward and name == "all_reduce") else ():
            self._recorder.trail.reaches(each, SUMMED if name == "all_reduce" else SENT)
        where = glance(self._engine.positions)
        with tensors.unseen():
            for each in written:
                if name == "recv" or "tensors" not in arguments:
                    ledger.forget(each)
                storage = StorageWeakRef(each.untyped_storage())
                self._arrivals[tensors.storage_of(each)] = _Arrival(storage, name, where, is_backward)
        if len(self._arrivals) > self._sweep_at:
            self._arrivals = {k: v for k, v in list(self._arrivals.items()) if not v.storage.expired()}
            self._sweep_at = 2 * len(self._arrivals) + _MOST_BEFORE_SWEEPING

    def _with_arrival(self, value: Any, own: Tensor | None) -> Tensor | None:
        """What this rank's own record does not explain has come from the collective."""
        with tensors.unseen():
            arrival = (
                self._arrivals.get(tensors.storage_of(value)) if self._arrivals and _is_plain(value) else None
            )
            if arrival is None or not probes.is_bad(value):
                return own
            is_sent = c10d.is_initialized() and c10d._get_default_store().check([_KEY])
            can_overflow = "reduce" in arrival.op
            if not (is_sent or can_overflow):
                return own
            # An Inf that is only copied, or that looks like a mask, may be one that a rank was given.
            counts_inf = can_overflow and (arrival.is_backward or not probes.is_mask(value))
            theirs = self._record(value, arrival, is_sent)
            is_nan = np.asarray(theirs.value.isnan().reshape(-1))  # type: ignore[attr-defined]

        parts = list(own.source.tensors if own and own.source else filter(None, [own]))
        # The ledger takes what no op made for data.
        ours = own if any(each.producer or each.verdict for each in parts) else None

        def locate(offset: int) -> Iterator[tuple[Tensor, int]]:
            yield from (
                ours.source.locate(offset) if ours and ours.source else [(ours, offset)] if ours else ()
            )
            yield from [(theirs, offset)] if counts_inf or is_nan[offset] else ()

        both = Tensor((ours or theirs).name, theirs.spec, None, (ours or theirs).producer)
        both.source = Source([*(parts if ours else ()), theirs], locate)
        return both

    def _record(self, value: Any, arrival: _Arrival, is_sent: bool) -> Tensor:
        tensor = Tensor("", self._ledger.spec_of(value), self._ledger.copy(value))
        tensor.producer = self._recorder.trail.recall(Forward(arrival.op, arrival.glance, outputs=[tensor]))
        tensor.producer.node.origin.pass_ = "backward" if arrival.is_backward else "forward"
        spot = Spot(tensor, int(np.argmin(np.asarray(tensor.value.isfinite()))))  # type: ignore[attr-defined]
        why = "no rank that is watched has computed one. The sum itself may have overflowed"
        tensor.verdict = (
            Verdict(Cause.RECEIVED, spot, (spot,)) if is_sent else Verdict(Cause.UNKNOWN, spot, (spot,), why)
        )
        return tensor


def install(engine: Engine) -> None:
    collectives, library = _Collectives(engine), kernels.lasting_library("c10d")
    for name in ops.COLLECTIVES.keys() & {
        each.removeprefix("c10d::") for each in _C._dispatch_get_all_op_names()
    }:
        function = getattr(torch.ops.c10d, name).default
        library.impl(name, kernels.KEY, functools.partial(collectives.kernel, function))


def _is_plain(value: Any) -> bool:
    return probes.is_readable(value) and tensors.is_dense(value)

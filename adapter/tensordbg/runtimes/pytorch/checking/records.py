"""Puts an op whose output is NaN or Inf on the trail."""

import cmath
import functools
import re
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import _C
from torch.autograd.function import BackwardCFunction

from tensordbg.checks.harm import HOST, WEIGHTS
from tensordbg.engine.checking.glances import Forward, glance
from tensordbg.engine.checking.scribe import Op
from tensordbg.engine.checking.trail import Slot, Trail
from tensordbg.engine.engine import Engine
from tensordbg.engine.origins import Capture
from tensordbg.graph.node import Pass
from tensordbg.graph.run import Tensor
from tensordbg.graph.site import Place
from tensordbg.runtimes.pytorch import cuda, kernels, ops, tensors
from tensordbg.runtimes.pytorch.checking import probes
from tensordbg.runtimes.pytorch.checking.computing import Computation
from tensordbg.runtimes.pytorch.checking.forwards import Note, Notes
from tensordbg.runtimes.pytorch.checking.ledger import StorageLedger
from tensordbg.runtimes.pytorch.paths import Paths
from tensordbg.runtimes.pytorch.runs import progress

_MOST_COPIED = 1 << 14
# Views leave no note, so theirs would be the next op's.
_UNNOTED = re.compile(
    rf".*CopySlices|({'|'.join(name.replace('_', '') for name in kernels.VIEWS)})Backward\d", re.IGNORECASE
)
_MASKING = frozenset(
    {
        "add",
        "add_",
        "masked_fill",
        "masked_fill_",
        "where",
        "full",
        "full_like",
        "scalar_tensor",
        "triu",
        "tril",
        "clone",
    }
)
# By the identity of each tensor that an op writes, its record from before.
Before = dict[int, Tensor]


class _Replayed(threading.local):
    """The traced node that is being run again."""

    is_on = False
    places: tuple[Place, ...] = ()
    # The derivative that autograd was running when the replay began.
    outer: Any = None


replayed = _Replayed()


class Recorder:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._paths = Paths()
        self.ledger = StorageLedger()
        self.trail = Trail(engine, self.ledger)
        self.notes = Notes()

    def slot(self, value: Any, name: str = "") -> Slot:
        return Slot(self._paths.weight(value) or name, value)

    def scope(self, modules: Any) -> str:
        chain = []
        while modules:
            module, modules = modules
            chain.append(module())
        return self._paths.scope(Capture(subjects=chain))

    def before_write(self, op: ops.Op, args: Any, kwargs: Any, is_delicate: bool) -> Before:
        """A bad input that is overwritten would otherwise be taken for the op's own doing."""
        written = args[:1] if type(args[0]) in probes.PLAIN else op.written_tensors(op.named(args, kwargs))
        before = {}
        with _C._DisableTorchDispatch(), cuda.waits_allowed():
            for value in written:
                is_wanted = is_delicate and probes.is_readable(value) and value.numel() <= _MOST_COPIED
                if probes.is_bad(value):
                    before[id(value)] = self.trail.operand(self.slot(value))
                elif is_wanted:
                    before[id(value)] = Tensor("", tensors.spec_of(value), value.detach().clone())
        return before

    def with_values(self, note: Note, args: Any, result: Any, before: Before | None, most: int) -> Note:
        with _C._DisableTorchDispatch():
            given = (each for each in args if probes.is_readable(each))
            inputs = tuple(
                (before or {}).get(id(each))
                or (each.detach().clone() if each.numel() <= most else tensors.spec_of(each))
                for each in given
            )
            return Note(*note[:4], inputs, (result.detach().clone(),) if probes.is_readable(result) else ())

    def after_op(self, function: Any, args: Any, kwargs: Any, result: Any, before: Before | None) -> None:
        if type(result) in (float, complex):
            if not cmath.isfinite(result) and args and self._is_scripts():
                self.trail.reaches(args[0], HOST)
            return
        op = ops.describe(function)
        outputs = list(ops.tensors_in(result)) or op.written_tensors(op.named(args, kwargs))
        with _C._DisableTorchDispatch(), cuda.waits_allowed():
            if op.name in _MASKING and self._only_masks(op.named(args, kwargs), outputs[0], before or {}):
                return
            bad = probes.bad_among(outputs)
        if (bad or (op.written and self.ledger.has_any(outputs))) and self._is_scripts():
            with tensors.unseen():
                self._engine.host.untraced(
                    self._record, function, op.named(args, kwargs), outputs, bad, before or {}
                )
            for value in bad if op.written else ():
                if value.is_leaf and value.requires_grad and not progress.is_in_optimizer:
                    self.trail.reaches(value, WEIGHTS)

    def forward_of(self, note: Note) -> Forward:
        def record(name: str, kept: Any) -> Tensor:
            if isinstance(kept, torch.Tensor):
                return Tensor(name, tensors.spec_of(kept), kept)
            return kept if isinstance(kept, Tensor) else Tensor(name, kept)

        inputs = [record(f"input {n}", each) for n, each in enumerate(note.inputs)]
        outputs = [record("", each) for each in note.outputs]
        return Forward(note.op, note.glance, self.scope(note.modules), inputs, outputs, note.within)

    def _only_masks(self, arguments: dict[str, Any], result: Any, before: Before) -> bool:
        """Attention does this in every layer, so an Inf that is plainly on purpose gets no record."""
        if type(result) is not torch.Tensor or not probes.is_readable(result) or result.is_sparse or before:
            return False
        if not cmath.isinf(result.sum(dtype=probes.SUMS[result.dtype]).item()):
            return False
        given = [each for each in ops.tensors_in(list(arguments.values())) if each is not result]
        # A scalar may be a term of the loss, and then this op is to blame.
        if given and not result.dim():
            return False
        bad = probes.bad_among(given)
        is_literal = any(isinstance(each, float) and cmath.isinf(each) for each in arguments.values())
        known = [self.ledger.find(each) for each in bad]
        is_masked = (is_literal or bad) and all(
            self.trail.is_on_purpose(record) if record else probes.is_mask(value)
            for value, record in zip(bad, known, strict=True)
        )
        if is_masked and all(each.dtype in (result.dtype, torch.bool) or not each.dim() for each in given):
            self.trail.mark_on_purpose([Slot("", result)])
            return True
        return False

    def _is_scripts(self) -> bool:
        is_unseen = _C._dispatch_tls_is_dispatch_key_excluded(_C.DispatchKey.Python)
        return not is_unseen and (replayed.is_on or not self._engine.thread.is_looking)

    def _record(
        self, function: Any, arguments: dict[str, Any], outputs: list[Any], bad: list[Any], before: Before
    ) -> None:
        op, are_bad = ops.describe(function), set(map(id, bad))
        for value in outputs if op.written else ():
            if id(value) not in are_bad:
                self.ledger.forget(value)
        written = set(map(id, op.written_tensors(arguments))) if op.written else set()
        pass_, forward, scope = self._classify()
        attributes = {name: _readable(each) for name, each in arguments.items() if not ops.has_tensors(each)}
        for given, made in _pieces(op, arguments, outputs):
            if are_bad.isdisjoint(map(id, made)) or (not written and _is_alias(made, given)):
                continue
            inputs = [
                Slot(
                    "",
                    before.get(id(each)) or Tensor(self.slot(each).name or "self", tensors.spec_of(each)),
                    each,
                )
                if id(each) in written
                else self.slot(each)
                for each in given
            ]
            compute = Computation(function, arguments) if op.is_repeatable else None
            described = Op(op.name, pass_, scope, "", forward, attributes, compute, within=replayed.places)
            execution = self.trail.record(described, inputs, [Slot("", each) for each in made])
            note = self.notes.of_number(self.notes.number - 1)
            if (
                execution
                and note
                and pass_ == "forward"
                and note.op == op.name
                and note.glance == glance(self._engine.positions)
            ):
                self.notes.forward[self.notes.number - 1] = Note(
                    *note[:4], execution.inputs, execution.outputs
                )

    def _classify(self) -> tuple[Pass, Forward | None, str]:
        derivative = _C._current_autograd_node()
        if derivative is None or derivative is replayed.outer:
            is_update = progress.is_in_optimizer and not torch.is_grad_enabled()
            return "update" if is_update else "forward", None, self.scope(progress.modules)
        if hasattr(derivative, "variable"):
            return "backward", None, self._paths.weight(derivative.variable) or "AccumulateGrad"
        # A hook, a checkpoint or a `backward` of the user's has lines of its own.
        is_users = len(glance(self._engine.positions)) > progress.backward_depth
        note = None if is_users else self.notes.of_number(derivative._sequence_nr())
        if _UNNOTED.fullmatch(derivative.name()) and not isinstance(derivative, BackwardCFunction):
            note = None
        return "backward", note and self.forward_of(note), derivative.name().rpartition(":")[2]


recorder_of = functools.cache(Recorder)


def _pieces(
    op: ops.Op, arguments: dict[str, Any], outputs: list[Any]
) -> Iterator[tuple[list[Any], list[Any]]]:
    """Inputs and outputs. An op on lists is one op for each position in them."""
    if not op.name.startswith(("_foreach", "_amp_foreach")):
        yield list(ops.tensors_in(list(arguments.values()))), outputs
        return
    count = len(next(each for each in arguments.values() if isinstance(each, list | tuple)))
    for position, output in enumerate(outputs[:count]):
        own = [each[position] if isinstance(each, list | tuple) else each for each in arguments.values()]
        yield list(ops.tensors_in(own)), [output]


def _is_alias(made: list[Any], given: list[Any]) -> bool:
    storages = functools.partial(map, tensors.storage_of)
    return set(storages(filter(tensors.is_dense, given))).issuperset(storages(map(probes.stored, made)))


def _readable(value: object) -> object:
    return value if isinstance(value, int | float | None) else str(value)

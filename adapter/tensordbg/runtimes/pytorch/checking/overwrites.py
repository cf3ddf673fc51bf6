"""Autograd has refused a saved tensor that was written since: finds that write."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensordbg.checks.finding import Finding
from tensordbg.engine.engine import Engine
from tensordbg.engine.failures import Failure
from tensordbg.graph.run import Tensor
from tensordbg.runtimes.pytorch import tensors
from tensordbg.runtimes.pytorch.checking.records import Recorder

COMPLAINT = "modified by an inplace operation"
_REMEDIES = {
    "step": "Take every gradient that needs these weights before the step, or detach what is reused.",
    "": "Compute a new tensor instead, as in `x = x + y`, or clone this one first.",
}


def explain(engine: Engine, recorder: Recorder, error: RuntimeError, roots: Sequence[Any]) -> None:
    if COMPLAINT not in str(error):
        return
    if not hasattr(torch._C._autograd.SavedTensor, "unpack_hook"):
        engine.say_once("This PyTorch hides its saved tensors, so the write to blame cannot be found.")
        return
    with engine.frameworks.inspecting(), tensors.unseen():
        for derivative, saved in _refused(roots):
            number = derivative._sequence_nr()
            if write := recorder.notes.first_write(tensors.storage_of(saved), number):
                break
        else:
            return
        now = Tensor("", tensors.spec_of(saved), saved.detach().clone(), remark="as it is now")
        culprit = recorder.trail.recall(recorder.forward_of(write)._replace(inputs=(), outputs=[now]))
        if write.op == "step":
            culprit.node.origin.pass_ = "update"
        note = recorder.notes.of_number(number)
        path = [recorder.trail.recall(recorder.forward_of(note))] if note else []
    needed_by = f"the gradient of {note.op}" if note else derivative.name()
    line = f" on line {site.span.line}" if path and (site := path[0].node.site) else ""
    summary = f"{write.op} overwrites {now.spec}, which {needed_by}{line} needs"
    finding = Finding("overwrite", culprit, summary, [_REMEDIES.get(write.op, _REMEDIES[""])], path)
    # In place of the failure of the gradient's op, if that was watched.
    Failure(engine.checks.watch_of(finding), culprit, finding=finding).attach(error)


def _refused(roots: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Latest first, as autograd runs them."""
    waiting, seen = [getattr(root, "grad_fn", None) for root in roots], set()
    while waiting:
        if (derivative := waiting.pop()) is not None and derivative not in seen:
            seen.add(derivative)
            waiting += [following for following, _ in derivative.next_functions]
    for derivative in sorted(seen, key=lambda each: -each._sequence_nr()):
        for name in (each for each in dir(derivative) if each.startswith("_raw_saved_")):
            with contextlib.suppress(RuntimeError):
                yield from ((derivative, each) for each in _stale(derivative, name))


def _stale(derivative: Any, name: str) -> list[Any]:
    raw = getattr(derivative, name)
    saved = raw if isinstance(raw, tuple) else [raw]
    try:
        # Unpacking through a hook would run the script's code.
        if not any(each.unpack_hook for each in saved):
            getattr(
                derivative,
                "saved_tensors"
                if name == "_raw_saved_tensors" and hasattr(derivative, "apply")
                else name[4:],
            )
    except RuntimeError as error:
        if COMPLAINT in str(error):
            return [each.data for each in saved if isinstance(each.data, torch.Tensor)]
    return []

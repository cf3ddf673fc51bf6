"""What any recording or foreign dump holds, whatever its format. Runs and elements are read on demand."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tensordbg.engine.health.history import History
from tensordbg.engine.ports import Framework
from tensordbg.engine.recording.archive import Holding
from tensordbg.graph.node import Program
from tensordbg.graph.run import Run, Tensor
from tensordbg.store.recording_folder import BadRecording
from tensordbg.tensors.lazy import Array
from tensordbg.tensors.view import Spec, TensorView, view_of_array

CUT_OFF = "not kept: its file is cut off"


class Loaded(NamedTuple):
    run: Run
    program: Program


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    """One run that is kept. Several may have one number, as eager ops before a compiled call do."""

    number: int
    title: str
    holds: Holding | Literal["logged"]
    load: Callable[[], Loaded]


# An entry, and the position of an execution in it.
Address = tuple[Entry, int]


@dataclass(frozen=True, slots=True)
class Found:
    check: str
    run: int
    node: str
    summary: str
    notes: Sequence[str]
    culprit: Address
    path: Sequence[Address]


@dataclass(eq=False)
class Contents:
    path: Path
    # In order of execution.
    entries: list[Entry] = field(default_factory=list)
    findings: list[Found] = field(default_factory=list)
    health: dict[int, str] = field(default_factory=dict)
    training: History = field(default_factory=History)
    # What is damaged or missing. Reading a run may add more.
    problems: list[str] = field(default_factory=list)

    @functools.cached_property
    def scratch(self) -> "tempfile.TemporaryDirectory[str]":
        """For sources and listings that have to be files to be shown."""
        return tempfile.TemporaryDirectory(prefix="tensordbg-")

    def complain(self, problem: str) -> None:
        self.problems += [problem] * (problem not in self.problems)

    def with_values(self) -> list[Entry]:
        """A finding's record of a run is left out where that run was kept in full as well."""
        found = {entry for each in self.findings for entry, _ in (each.culprit, *each.path)}
        whole = {(e.number, e.title) for e in self.entries if e.holds == "all" and e not in found}
        kept = (each for each in self.entries if each.holds != "graph")
        return [each for each in kept if not (each in found and (each.number, each.title) in whole)]

    def entry(self, number: int) -> Entry:
        """The fullest of that number."""
        found = [each for each in self.entries if each.number == number]
        if not found:
            kept = ranges(sorted({each.number for each in self.entries}))
            raise LookupError(f"Run {number} was not kept. {self.path.name} has: {kept or 'none'}.")
        ranks = ["graph", "logged", "path", "chosen", "all"]
        listed = set(self.with_values())
        return max(reversed(found), key=lambda each: (ranks.index(each.holds), each in listed))


@dataclass(frozen=True, eq=False, slots=True)
class Stored:
    """A tensor's value on disk."""

    spec: Spec
    # Raises `BadRecording`.
    read: Callable[[], TensorView]


class StoredTensors(Framework):
    def is_tensor_type(self, kind: type) -> bool:
        return kind is Stored

    def view(self, tensor: Any) -> TensorView:
        try:
            return tensor.read()  # type: ignore[no-any-return]
        except BadRecording as problem:
            return TensorView(tensor.spec, note=f"unreadable: {problem}".removesuffix("."))


def lazy_tensor(name: str, spec: Spec, read: Callable[[], Array]) -> Tensor:
    return Tensor(name, spec, Stored(spec, lambda: view_of_array(read(), spec.dtype)))


def ranges(numbers: Sequence[int], most: int = 12) -> str:
    """Such as "1-3, 7"."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    texts = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    return ", ".join(texts if len(texts) <= most else [*texts[: most - 2], "…", texts[-1]])

"""What `tensordbg.load` returns."""

import functools
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tensordbg.engine.armed import near_names
from tensordbg.engine.sources import own_line
from tensordbg.graph.run import Execution, Tensor
from tensordbg.recordings.contents import Contents, Entry, Stored
from tensordbg.recordings.opening import open_contents
from tensordbg.tensors.lazy import Array, np


@dataclass(frozen=True, slots=True)
class Node:
    """One execution of a node. `inputs` and `outputs` are tensors' names."""

    name: str
    op: str
    pass_: str
    # The recording's copy of the source.
    file: str | None
    line: int | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    run: int
    node: str
    message: str


class Run:
    """Indexing by a tensor's name gives its last value. Iterating gives `(label, array)` pairs."""

    def __init__(self, entry: Entry, contents: Contents) -> None:
        self.number, self.title, self.holds = entry.number, entry.title, entry.holds
        self._entry, self._contents = entry, contents

    def __repr__(self) -> str:
        return f"<run {self.number}: {self.title}>"

    @property
    def nodes(self) -> list[Node]:
        return list(map(_describe, self._executions))

    def __iter__(self) -> Iterator[tuple[str, Array]]:
        for tensor in (each for execution in self._executions for each in execution.outputs):
            view = tensor.value.read() if isinstance(tensor.value, Stored) else None
            if view and view.elements is not None and not view.parts:
                yield tensor.name, np.asarray(view.elements)

    def __contains__(self, name: str) -> bool:
        return any(each.is_kept for each in self._named(name))

    def __getitem__(self, name: str) -> Array:
        return _array(self._all(name)[-1])

    def all(self, name: str) -> list[Array]:
        """Each of its values, as in a loop."""
        return list(map(_array, self._all(name)))

    def _all(self, name: str) -> list[Tensor]:
        if found := self._named(name):
            return found
        raise KeyError(f"Run {self.number} has no tensor {name!r}.{near_names(name, self._tensors)}")

    def _named(self, name: str) -> list[Tensor]:
        return self._tensors.get(name) or self._tensors.get(f"{name}:0", [])

    @functools.cached_property
    def _tensors(self) -> dict[str, list[Tensor]]:
        """A name that no node has may be an input's, such as a weight's."""
        made, given = dict[str, list[Tensor]](), dict[str, list[Tensor]]()
        for execution in self._executions:
            for tensor in execution.outputs:
                made.setdefault(tensor.name, []).append(tensor)
            for tensor in execution.inputs:
                given.setdefault(tensor.name, []).append(tensor)
        return given | made

    @functools.cached_property
    def _executions(self) -> list[Execution]:
        known = len(self._contents.problems)
        executions = list(self._entry.load().run.executions)
        _warn(self._contents.problems[known:])
        return executions


class Recording:
    """Indexing by a tensor's name gives its last value in any run. Iterating goes through all runs."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        contents = self._contents = open_contents(path)
        _warn(contents.problems)
        self.path: Path = contents.path
        self.health: Mapping[int, str] = contents.health
        self.findings = [
            Finding(each.check, each.run, each.node, " ".join([f"{each.summary}.", *each.notes]))
            for each in contents.findings
        ]
        self._runs = {each: Run(each, contents) for each in contents.entries}
        self.runs = [self._runs[each] for each in contents.with_values()]
        self.graphs = [each for each in self._runs.values() if each.holds == "graph"]

    def __repr__(self) -> str:
        return f"<recording {self.path}: {len(self.runs)} runs, {len(self.findings)} findings>"

    def run(self, number: int) -> Run:
        """By its number in the script, from 1."""
        return self._runs[self._contents.entry(number)]

    def __iter__(self) -> Iterator[tuple[str, Array]]:
        # Each is read anew, so that a long recording does not pile up in memory.
        return (pair for each in self._contents.with_values() for pair in Run(each, self._contents))

    def __contains__(self, name: str) -> bool:
        return any(name in each for each in reversed(self.runs))

    def __getitem__(self, name: str) -> Array:
        if not self.runs:
            raise KeyError(f"{self.path} has no tensors.")
        return next((each for each in reversed(self.runs) if name in each), self.runs[-1])[name]


def _describe(execution: Execution) -> Node:
    node, span = execution.node, execution.node.site.span if execution.node.site else None
    inputs, outputs = (tuple(each.name for each in group) for group in (execution.inputs, execution.outputs))
    file, line = (span.file, own_line(span)) if span else (None, None)
    return Node(node.name, node.op, node.origin.pass_, file, line, inputs, outputs)


def _array(tensor: Tensor) -> Array:
    """A sparse or ragged tensor gives a dict of its parts."""
    if not isinstance(tensor.value, Stored):
        raise KeyError(f"{tensor.name} is {tensor.absence}.")
    view = tensor.value.read()
    if view.elements is None:
        raise KeyError(f"{tensor.name} is {view.note}, and has no elements.")
    parts = {name: part.read().elements for name, part in view.parts.items() if isinstance(part, Stored)}
    return parts or view.elements  # type: ignore[return-value]


def _warn(problems: list[str]) -> None:
    for problem in problems:
        warnings.warn(problem, stacklevel=4)

"""One graph of the index in memory. Each table is built when it is first needed."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from tensordbg.store.files import canonical
from tensordbg.store.index_format import (
    NONE,
    Columns,
    GraphFile,
    Kept,
    Location,
    Unreadable,
    Value,
    read_values,
)
from tensordbg.tensors.view import Spec

Key = TypeVar("Key")
_EMPTY = Columns([], [], [], [], [], [], [], [], [], [], [], [])


class Node(NamedTuple):
    graph: "Graph"
    number: int

    @property
    def name(self) -> str:
        return self.graph.columns.name[self.number]

    @property
    def op(self) -> str:
        return self.graph.columns.op[self.number]

    @property
    def pass_(self) -> str:
        return self.graph.columns.pass_[self.number]

    @property
    def outputs(self) -> tuple[Spec, ...]:
        return self.graph.output_kinds[self.graph.columns.outputs[self.number]]

    @property
    def site(self) -> Location | None:
        site = self.graph.columns.site[self.number]
        return None if site == NONE else self.graph.columns.locations[site]

    @property
    def value(self) -> Value | None:
        return self.graph.values.get(self.number)

    @property
    def inputs(self) -> "list[Node | str]":
        given = self.graph.columns.inputs[self.number]
        return [each if isinstance(each, str) else Node(self.graph, each) for each in given]

    @property
    def recipients(self) -> "list[Node]":
        found = self.graph.nodes(self.graph.recipients.get(self.number, ()))
        return sorted(found, key=lambda node: node.pass_ != "forward")

    @property
    def gradients(self) -> "list[Node]":
        return self.graph.nodes(self.graph.gradients.get(self.number, ()))


@dataclass(eq=False)
class Spot:
    """The nodes that one line made in one graph. The line is as numbered in the text that ran."""

    graph: "Graph"
    file: int
    line: int
    locations: list[int]

    @functools.cached_property
    def stacks(self) -> set[int]:
        return self.graph.stacks_through(self.locations)

    @functools.cached_property
    def count(self) -> int:
        return self.graph.count(self.stacks)

    @functools.cached_property
    def numbers(self) -> list[int]:
        return self.graph.made_by(self.stacks)

    @functools.cached_property
    def passes(self) -> set[str]:
        return set(map(self.graph.columns.pass_.__getitem__, self.numbers))

    @functools.cached_property
    def results(self) -> list[int]:
        """The last node of each execution of the line."""
        return self.graph.results.get((self.file, self.line)) or self.numbers[-1:]

    @functools.cached_property
    def result_end(self) -> tuple[int, int]:
        return self.end_of(self.results[-1])

    def end_of(self, node: int) -> tuple[int, int]:
        """Where the node's expression on this line ends: how many lines further on, and at which column."""
        columns = self.graph.columns
        found = (columns.locations[n] for n in columns.stacks[columns.stack[node]] if n in self.locations)
        return max(((each.end_line - self.line, each.end_column) for each in found), default=(0, 0))


class Graph:
    def __init__(self, path: Path, root: Path) -> None:
        """Raises `Unreadable`."""
        self._path, self.root = path, root
        self._file = GraphFile(path)
        self.header = self._file.header
        self.id = f"{path}@{self.header.launch}"
        self.paths = [os.path.normpath(root / each) for each in self.header.files]
        try:
            self.files = {canonical(path): number for number, path in enumerate(self.paths)}
        except ValueError as error:
            raise Unreadable from error
        self._sources: dict[int, str] = {}

    def source(self, file: int) -> str:
        if file not in self._sources:
            try:
                self._sources[file] = self._file.source(file)
            except Unreadable:
                self._sources[file] = ""
        return self._sources[file]

    def forget_values(self) -> None:
        for name in ("kept", "values", "troubles"):
            vars(self).pop(name, None)

    def nodes(self, numbers: Iterable[int]) -> list[Node]:
        return [Node(self, number) for number in numbers]

    def stacks_through(self, locations: Iterable[int]) -> set[int]:
        return {stack for location in locations for stack in self._stacks_at.get(location, ())}

    def count(self, stacks: Iterable[int]) -> int:
        return sum(map(len, map(self._by_stack.__getitem__, stacks)))

    def made_by(self, stacks: Iterable[int]) -> list[int]:
        return sorted(number for stack in stacks for number in self._by_stack[stack])

    @functools.cached_property
    def columns(self) -> Columns:
        try:
            return self._file.columns()
        except Unreadable:
            return _EMPTY

    @functools.cached_property
    def kept(self) -> Kept:
        return read_values(self._path, self.header.launch)

    @functools.cached_property
    def values(self) -> dict[int, Value]:
        stored = self.kept.values
        return {number: value for number, value in stored.items() if 0 <= number < len(self.columns.name)}

    @functools.cached_property
    def troubles(self) -> dict[int, tuple[bool, str, int]]:
        """By stack, the worst: whether it is in an output rather than a gradient, its kind, and its run."""
        found: dict[int, tuple[bool, str, int]] = {}
        for number, value in self.values.items():
            for node, is_own in (
                [(number, True), (self.columns.forward[number], False)] if value.trouble else ()
            ):
                if node != NONE and self.columns.pass_[node] != "argument":
                    stack = self.columns.stack[node]
                    found[stack] = max(found.get(stack, (False, "", 0)), (is_own, value.trouble, value.run))
        return found

    @functools.cached_property
    def output_kinds(self) -> list[tuple[Spec, ...]]:
        return [
            tuple(Spec(dtype, None if shape is None else tuple(shape)) for dtype, shape in outputs)
            for outputs in self.columns.output_kinds
        ]

    @functools.cached_property
    def spots(self) -> dict[tuple[int, int], Spot]:
        """By file and line."""
        spots: dict[tuple[int, int], Spot] = {}
        for number, location in enumerate(self.columns.locations):
            key = (location.file, location.own_line)
            (spots.get(key) or spots.setdefault(key, Spot(self, *key, []))).locations.append(number)
        return spots

    @functools.cached_property
    def results(self) -> dict[tuple[int, int], list[int]]:
        return {(file, line): nodes for file, line, nodes in self.columns.results}

    @functools.cached_property
    def recipients(self) -> dict[int | str, list[int]]:
        return _inverse(self.columns.inputs)

    @functools.cached_property
    def gradients(self) -> dict[int, list[int]]:
        return _inverse(zip(self.columns.forward))

    @functools.cached_property
    def by_name(self) -> dict[str, list[int]]:
        return _inverse(zip(self.columns.name))

    @functools.cached_property
    def _stacks_at(self) -> dict[int, list[int]]:
        return _inverse(self.columns.stacks)

    @functools.cached_property
    def _by_stack(self) -> list[list[int]]:
        """No line makes an argument."""
        found: list[list[int]] = [[] for _ in self.columns.stacks]
        for number, (stack, pass_) in enumerate(zip(self.columns.stack, self.columns.pass_, strict=True)):
            if pass_ != "argument":
                found[stack].append(number)
        return found


def shapes_text(outputs: Sequence[Spec]) -> str:
    return ", ".join(map(str, outputs[:2])) + (", …" if len(outputs) > 2 else "")


def _inverse(rows: Iterable[Iterable[Key]]) -> dict[Key, list[int]]:
    found = defaultdict(list)
    for number, row in enumerate(rows):
        for item in row:
            found[item].append(number)
    return found

"""One graph of the index, into which each observation of that graph is merged."""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from tensordbg.engine.sources import own_line
from tensordbg.graph.node import Node
from tensordbg.graph.site import Place, Role, Span
from tensordbg.store.index_format import NONE, Columns, Location, Value
from tensordbg.tensors.view import Spec, widest

MOST_NODES = 500_000
_REPEAT = re.compile(r"_\d*$")


@dataclass(eq=False, slots=True)
class Entry:
    number: int
    name: str
    op: str
    pass_: str
    stack: int
    site: int
    outputs: tuple[Spec, ...]
    forward: int = NONE
    inputs: list[int | str] = field(default_factory=list)
    # Its shapes are as far as the graph knows them, and a run may tell more.
    is_provisional: bool = True


def stem(name: str) -> str:
    """Without its repeat number. PyTorch may work in place or not, depending on who is watching."""
    return _REPEAT.sub("", _REPEAT.sub("", name))


class Table:
    """Entries are only ever added, so their numbers hold."""

    def __init__(self, is_complete: bool, is_eager: bool) -> None:
        self.is_eager = is_eager
        # Until then, it is stored beside the last launch's rather than in its place.
        self.is_complete = is_complete
        self.entries: dict[Hashable, Entry] = {}
        self.values: dict[int, Value] = {}
        self.times: dict[int, tuple[int, float]] = {}
        # By path: its number, and whether it is the user's.
        self.files: dict[str, tuple[int, bool]] = {}
        self.has_new_nodes = self.has_new_values = False
        self._locations: dict[Location, int] = {}
        self._by_span: dict[Span, tuple[int, tuple[int, int]]] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        self._results: dict[tuple[int, int], set[int]] = {}

    def locate(self, place: Place) -> tuple[int, tuple[int, int]]:
        """The number of its location, and the file and line on which it is shown."""
        span = place.span
        if (known := self._by_span.get(span)) is None:
            is_users = place.role is not Role.LIBRARY
            file, _ = self.files.setdefault(span.file, (len(self.files), is_users))
            line = own_line(span) if is_users else span.line
            location = Location(file, span.line, span.column, span.end_line, span.end_column, line)
            number = self._locations.setdefault(location, len(self._locations))
            known = self._by_span[span] = (number, (file, line))
        return known

    def stack(self, locations: Iterable[int]) -> int:
        return self._stacks.setdefault(tuple(dict.fromkeys(locations)), len(self._stacks))

    def add(self, key: Hashable, node: Node, stack: int, site: Place | None) -> Entry:
        entry = self.entries.get(key)
        if entry is None:
            pass_ = "argument" if node.source == "argument" else node.origin.pass_
            where = self.locate(site)[0] if site else NONE
            entry = Entry(len(self.entries), node.name, node.op, pass_, stack, where, node.outputs)
            self.entries[key], self.has_new_nodes = entry, True
        return entry

    def widen(self, entry: Entry, outputs: Sequence[Spec]) -> None:
        if len(outputs) == len(entry.outputs):
            self._reshape(entry, tuple(map(widest, entry.outputs, outputs)))

    def measure(self, entry: Entry, outputs: Sequence[Spec]) -> None:
        """With the shapes of one run."""
        if entry.is_provisional:
            self._reshape(entry, tuple(outputs))
        entry.is_provisional = False
        self.widen(entry, outputs)

    def connect(self, entry: Entry, inputs: Iterable[int | str]) -> None:
        """A value that no node made is named only the first time: its name and shape may change."""
        known = set(entry.inputs)
        new = [
            each for each in dict.fromkeys(inputs) if each not in known and not (known and type(each) is str)
        ]
        entry.inputs += new
        self.has_new_nodes |= bool(new)

    def note_result(self, line: tuple[int, int], entry: Entry) -> None:
        results = self._results.setdefault(line, set())
        self.has_new_nodes |= entry.number not in results
        results.add(entry.number)

    def complete(self) -> None:
        if not self.is_complete:
            self.is_complete = self.has_new_nodes = True
            self.has_new_values = bool(self.values or self.times)

    def columns(self) -> Columns:
        entries, kinds = list(self.entries.values()), dict[tuple[Spec, ...], int]()
        outputs = [kinds.setdefault(each.outputs, len(kinds)) for each in entries]
        return Columns(
            locations=list(self._locations),
            stacks=list(map(list, self._stacks)),
            output_kinds=[
                [(s.dtype, None if s.shape is None else list(s.shape)) for s in each] for each in kinds
            ],
            results=[(*line, sorted(nodes)) for line, nodes in self._results.items()],
            name=[each.name for each in entries],
            op=[each.op for each in entries],
            pass_=[each.pass_ for each in entries],
            stack=[each.stack for each in entries],
            site=[each.site for each in entries],
            forward=[each.forward for each in entries],
            outputs=outputs,
            inputs=[list(each.inputs) for each in entries],
        )

    def _reshape(self, entry: Entry, outputs: tuple[Spec, ...]) -> None:
        self.has_new_nodes |= outputs != entry.outputs
        entry.outputs = outputs

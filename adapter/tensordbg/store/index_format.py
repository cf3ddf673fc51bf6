"""The source index on disk: for each graph, a zip of its nodes and sources, and a file of its values.

docs/annotations.md describes the format. Anything that does not read as this version is passed over.
"""

import contextlib
import dataclasses
import io
import itertools
import json
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tensordbg.store.files import replacing

VERSION = 1
GRAPH_SUFFIX, VALUES_SUFFIX = ".graph", ".values"
# Of one part of a file, unpacked.
MOST_BYTES = 256 << 20
NONE = -1


class Unreadable(Exception):
    pass


class Location(NamedTuple):
    """Lines count from 1; columns are UTF-8 offsets from 0."""

    file: int
    line: int
    column: int
    end_line: int
    end_column: int
    # Where its nodes are shown: the line of its operator or its method's name.
    own_line: int


class Value(NamedTuple):
    run: int
    # Of each output.
    summaries: list[str]
    # "NaN", "Inf" or nothing.
    trouble: str


class Kept(NamedTuple):
    """By node."""

    values: dict[int, Value]
    # From a profiled run: its number, and the seconds that the node took in it.
    times: dict[int, tuple[int, float]]


@dataclass(frozen=True, slots=True)
class Header:
    script: str
    # When the script started, in seconds since 1970. It also tells one launch from another.
    launch: float
    # Relative to the state folder's parent, if they are within that.
    files: list[str]
    are_users: list[bool]
    is_eager: bool


@dataclass(frozen=True, slots=True)
class Columns:
    """Numbers refer to the items of these lists."""

    locations: list[Location]
    # Innermost first.
    stacks: list[list[int]]
    # For each output, its type and its shape.
    output_kinds: list[list[tuple[str, list[int | None] | None]]]
    # Each is a file, a line, and the nodes that have ended an execution of the line.
    results: list[tuple[int, int, list[int]]]
    # The rest have an item for each node.
    name: list[str]
    op: list[str]
    # Or "argument", for what a compiled function is handed.
    pass_: list[str]
    stack: list[int]
    site: list[int]
    forward: list[int]
    outputs: list[int]
    # A node, or the text for a value that no node made.
    inputs: list[list[int | str]]


def write_graph(path: Path, header: Header, columns: Columns, sources: list[str]) -> None:
    parts = {
        "header.json": _dump({"version": VERSION} | _fields(header)),
        "nodes.json": _dump(_fields(columns)),
    }
    parts |= {f"sources/{number}": text for number, text in enumerate(sources)}
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, text in parts.items():
            archive.writestr(name, text)


def write_values(graph_path: Path, launch: float, kept: Kept) -> None:
    with replacing(graph_path.with_suffix(VALUES_SUFFIX)) as file:
        file.write(_dump({"version": VERSION, "launch": launch, **kept._asdict()}).encode())


class GraphFile:
    """Holds the packed bytes, so that its parts agree even if a new launch replaces the file."""

    def __init__(self, path: Path) -> None:
        """Raises `Unreadable`, as do the other methods."""
        with _reading():
            self._archive = zipfile.ZipFile(io.BytesIO(_contents(path)))
            self.header = header = Header(**_current(self._part("header.json")))
            _require(_are([header.script, *header.files], str) and isinstance(header.launch, float))
            _require(len(header.files) == len(header.are_users))

    def source(self, file: int) -> str:
        with _reading():
            return self._part(f"sources/{file}").decode()

    def columns(self) -> Columns:
        with _reading():
            fields = json.loads(self._part("nodes.json"))
            columns = Columns(**fields | {"locations": list(map(Location._make, fields["locations"]))})
            _check(columns, len(self.header.files))
            return columns

    def _part(self, name: str) -> bytes:
        _require(self._archive.getinfo(name).file_size <= MOST_BYTES)
        return self._archive.read(name)


def read_values(graph_path: Path, launch: float) -> Kept:
    """Empty if there are none, or if they are another launch's."""
    with contextlib.suppress(Unreadable), _reading():
        stored = _current(_contents(graph_path.with_suffix(VALUES_SUFFIX)))
        values = {int(node): Value(*value) for node, value in stored["values"].items()}
        _require(all(type(v.run) is int and _are([v.trouble, *v.summaries], str) for v in values.values()))
        times = {int(node): (int(run), float(seconds)) for node, (run, seconds) in stored["times"].items()}
        _require(stored["launch"] == launch)
        return Kept(values, times)
    return Kept({}, {})


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Damaged zips and JSON of the wrong form fail in many ways.
        raise Unreadable from error


def _contents(path: Path) -> bytes:
    _require(path.is_file() and path.stat().st_size <= MOST_BYTES)
    return path.read_bytes()


def _current(text: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(text)
    _require(fields.pop("version") == VERSION)
    return fields


def _check(columns: Columns, file_count: int) -> None:
    """So that no reader has to."""

    def within(numbers: Iterable[Any], count: int, lowest: int = 0) -> bool:
        distinct = set(numbers)
        return (
            _are(distinct, int) and lowest <= min(distinct, default=0) and max(distinct, default=-1) < count
        )

    c, count, flat = columns, len(columns.name), itertools.chain.from_iterable
    _require(
        {len(each) for each in (c.op, c.pass_, c.stack, c.site, c.forward, c.outputs, c.inputs)} == {count}
    )
    _require(_are(flat([c.name, c.op, c.pass_, (dtype for dtype, _ in flat(c.output_kinds))]), str))
    _require(_are(flat(shape or () for _, shape in flat(c.output_kinds)), int, type(None)))
    _require(_are(flat(c.locations), int) and within((each.file for each in c.locations), file_count))
    _require(within(flat(c.stacks), len(c.locations)) and within(c.site, len(c.locations), NONE))
    _require(within(c.stack, len(c.stacks)) and within(c.outputs, len(c.output_kinds)))
    _require(within(c.forward, count, NONE) and within(flat(nodes for _, _, nodes in c.results), count))
    _require(within((each for each in flat(c.inputs) if type(each) is not str), count))


def _are(items: Iterable[Any], *kinds: type) -> bool:
    return set(map(type, items)).issubset(kinds)


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("not an index of this version")


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))

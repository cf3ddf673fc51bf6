"""Reads a recording of tensordbg's own. Opening one reads only its journal."""

import contextlib
import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from tensordbg.engine.health.history import Sample
from tensordbg.engine.recording.archive import Holding
from tensordbg.graph.run import Tensor
from tensordbg.graph.site import Place, Role, Span
from tensordbg.recordings.building import RunBuilder
from tensordbg.recordings.contents import CUT_OFF, Contents, Entry, Found, Loaded, Stored
from tensordbg.recordings.decoding import Decoder, Json, spec_of
from tensordbg.store import array_files
from tensordbg.store import recording_folder as layout
from tensordbg.store.recording_folder import BadRecording, within
from tensordbg.tensors.view import TensorView

_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)
_LONGEST_HEADER = 1 << 16


def check_header(folder: Path) -> None:
    with _reading(path := within(folder, layout.HEADER)), open(path, "rb") as file:
        header = json.loads(file.read(_LONGEST_HEADER))
        if not isinstance(header, dict) or header.get("format") != layout.FORMAT:
            raise BadRecording(f"{path} is not that of a recording of tensordbg's.")
        if header["version"] > layout.VERSION:
            raise BadRecording(
                f"{folder} has format version {header['version']}, and this tensordbg reads up to "
                f"{layout.VERSION}. Upgrade tensordbg to open it."
            )


def read(folder: Path) -> Contents:
    check_header(folder)
    reader, journal = _Reader(folder), within(folder, layout.JOURNAL)
    with _reading(journal), contextlib.suppress(FileNotFoundError), open(journal, "rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                reader.take(json.loads(line) if line.strip() else {})
            except _DAMAGE:
                reader.contents.complain(
                    f"Line {number} of {journal} is cut off or damaged, and is left out."
                )
    return reader.finish()


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.contents = Contents(folder)
        self._folder = folder
        self._entries: dict[object, Entry] = {}
        self._logged: dict[int, list[Json]] = defaultdict(list)
        self._source = functools.cache(lambda name: str(within(folder, name)))

    def take(self, record: Json) -> None:
        match record.get("kind"):
            case "run":
                self.contents.health[int(record["run"])] = str(record["health"])
            case "training":
                self.contents.training.add(Sample.read(record))
            case "kept":
                file, number, title = int(record["file"]), int(record["run"]), str(record["title"])
                holds = get_args(Holding)[get_args(Holding).index(record["holds"])]
                load = functools.partial(self._load, file, number, title)
                self._entries[file] = Entry(number, title, holds, load)
            case "dropped":
                del self._entries[record["file"]]
            case "logged":
                self._logged[number := int(record["run"])].append(record)
                load = functools.partial(self._load_logged, number)
                self._entries.setdefault(("logged", number), Entry(number, "logpoints", "logged", load))
            case "finding":
                culprit, *path = [(self._entries[f], int(n)) for f, n in (record["culprit"], *record["path"])]
                check, node, summary = (str(record[key]) for key in ("check", "node", "summary"))
                notes = list(map(str, record["notes"]))
                self.contents.findings.append(
                    Found(check, int(record["run"]), node, summary, notes, culprit, path)
                )

    def finish(self) -> Contents:
        self.contents.entries = sorted(self._entries.values(), key=lambda each: each.number)
        return self.contents

    def _load(self, file: int, number: int, title: str) -> Loaded:
        description, arrays = (within(self._folder, name) for name in layout.run_files(file))
        with _reading(description):
            tables = json.loads(description.read_bytes())
            fill = functools.partial(self._fill, arrays, _size(arrays))
            loaded = Decoder(tables, list(map(self._source, tables["files"])), fill).decode(number, title)
            if not loaded.run.executions:
                raise ValueError("it has no node")
            return loaded

    def _load_logged(self, number: int) -> Loaded:
        builder, arrays = RunBuilder(number, "logpoints"), within(self._folder, layout.LOGGED)
        size = _size(arrays)
        with _reading(self._folder / layout.JOURNAL):
            for record in self._logged[number]:
                label, value, site = str(record["label"]), record["value"], record["site"]
                self._fill(arrays, size, tensor := Tensor(label, _spec(value)), value)
                stack = (Place(Span(self._source(site[0]), *site[1:]), "", Role.USER),) if site else ()
                builder.add((0, label.removesuffix(":0")), str(record["op"]), [tensor], stack=stack)
        return builder.finish()

    def _fill(self, arrays: Path, size: int, tensor: Tensor, value: Json) -> None:
        if array_files.end_of(value) > size:
            tensor.absence = CUT_OFF
            self.contents.complain(f"{arrays} is cut off after {size:,} bytes. Its whole tensors are shown.")
        else:
            tensor.value = _stored(arrays, value)


def _spec(value: Json) -> Any:
    return spec_of(value.get("dtype", ""), value["shape"])


def _stored(arrays: Path, value: Json) -> Stored:
    spec, parts = _spec(value), {name: _stored(arrays, each) for name, each in value.get("parts", {}).items()}
    note, device, remark = (str(value.get(key, "")) for key in ("note", "device", "remark"))

    def view() -> TensorView:
        elements = array_files.read_elements(arrays, value) if "at" in value else None
        return TensorView(spec, elements, note, device, parts, remark=remark)

    return Stored(spec, view)


def _size(path: Path) -> int:
    return os.path.getsize(path) if path.exists() else 0


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadRecording(f"Cannot read {path}: {error.strerror}.") from None
    except _DAMAGE as error:
        raise BadRecording(f"{path} is cut off or damaged ({type(error).__name__}: {error}).") from None

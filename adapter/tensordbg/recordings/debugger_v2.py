"""Reads what `tf.debugging.experimental.enable_dump_debug_info` wrote. It needs TensorFlow."""

import bisect
import functools
import os
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf import debug_event_pb2
from tensorflow.python.debug.lib import debug_events_reader

from tensordbg.engine import naming
from tensordbg.graph.run import Tensor
from tensordbg.graph.site import Place, Role, Span
from tensordbg.recordings import protos
from tensordbg.recordings.building import UNKNOWN, RunBuilder, by_slot, executions_of
from tensordbg.recordings.contents import Contents, Entry, Loaded
from tensordbg.store.recording_folder import copy_source

_MODES = debug_event_pb2.TensorDebugMode
_FUNCTION = re.compile(r"__(?:inference|forward|backward)_+(.*?)(?:_\d+)*")
_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3|__autograph_generated|^<")
# Around each record: its length and two checksums.
_FRAME = struct.Struct("<Q4x")
_FOOTER_BYTES = 4


def read(path: Path) -> Contents:
    contents = Contents(path)
    for file in sorted(path.glob("tfdbg_events.*")):
        _check_records(contents, file)
    _Reader(contents).list_runs()
    return contents


def _check_records(contents: Contents, path: Path) -> None:
    """TensorFlow passes over a record that is cut off, in silence."""
    end = os.path.getsize(path)
    with open(path, "rb") as file:
        while (start := file.tell()) < end:
            size = _FRAME.unpack(file.read(_FRAME.size).ljust(_FRAME.size, b"\0"))[0]
            if (following := start + _FRAME.size + size + _FOOTER_BYTES) > end:
                return contents.complain(f"{path} is cut off at byte {start:,}. Its whole records are shown.")
            file.seek(following)
    return None


class _Reader:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._data = debug_events_reader.DebugDataReader(str(contents.path))
        self._data.update()
        # Unlike the public methods, it gives protos, which have a shape before they are unpacked.
        self._events = self._data._reader
        self._graphs: dict[str, int] = {}
        self._source = functools.cache(self._copy_source)

    def list_runs(self) -> None:
        """Each call of a function is a run, and so are the eager ops between two of them."""
        traces = sorted(self._data.graph_execution_traces(digest=True), key=lambda each: each.wall_time)
        times, taken, eager = [each.wall_time for each in traces], 0, list[Any]()
        for digest in self._data.executions(digest=True):
            # A call is noted when it is over.
            called = _FUNCTION.fullmatch(digest.op_type)
            if called and (end := bisect.bisect_right(times, digest.wall_time)) > taken:
                self._add("eager code", self._load_eager, eager)
                self._add(called[1], self._load_graph, traces[taken:end])
                taken, eager = end, []
            else:
                eager.append(digest)
        self._add("eager code", self._load_eager, eager)
        self._add("graph code", self._load_graph, traces[taken:])

    def _add(self, title: str, load: Any, digests: Sequence[Any]) -> None:
        number = len(self._contents.entries) + 1
        if digests:
            entry = Entry(number, title, "all", lambda: load(RunBuilder(number, title), digests))
            self._contents.entries.append(entry)

    def _load_eager(self, builder: RunBuilder, digests: Sequence[Any]) -> Loaded:
        repeats, made = naming.Repeats(), dict[int, Tensor]()
        for digest in digests:
            execution, name = self._data.read_execution(digest), repeats.unique(digest.op_type)
            outputs = [self._output(execution, name, slot) for slot in range(execution.num_outputs)]
            ids = enumerate(execution.input_tensor_ids or ())
            inputs = [made.get(each) or Tensor(f"input {n}", UNKNOWN) for n, each in ids]
            made |= zip(execution.output_tensor_ids or (), outputs, strict=False)
            frames: Any = (
                self._data.read_execution_stack_trace(execution) if execution.stack_frame_ids else ("", [])
            )
            builder.add((0, name), digest.op_type, outputs, inputs, self._stack(*frames), digest.wall_time)
        return builder.finish()

    def _output(self, execution: Any, name: str, slot: int) -> Tensor:
        def dumped() -> Any:
            return self._events.read_execution_event(execution.locator).execution.tensor_protos

        # An output that was not dumped leaves no gap, so then the slots of the others are unknown.
        if execution.tensor_debug_mode != _MODES.FULL_TENSOR or len(dumped()) != execution.num_outputs:
            return _without_value(f"{name}:{slot}", execution.tensor_debug_mode)
        return protos.tensor_of(f"{name}:{slot}", lambda: dumped()[slot])

    def _load_graph(self, builder: RunBuilder, traces: Sequence[Any]) -> Loaded:
        graphs = [self._graphs.setdefault(each.graph_id, len(self._graphs)) for each in traces]
        keys = [((n, each.op_name), each.output_slot) for n, each in zip(graphs, traces, strict=True)]
        for key, slots in executions_of(keys):
            first = traces[min(slots.values())]
            creation = self._data.graph_by_id(first.graph_id).get_op_creation_digest(first.op_name)
            outputs = by_slot(key[1], {slot: self._traced(traces[n]) for slot, n in slots.items()})
            inputs = [builder.named(key[0], name) for name in creation.input_names or ()]
            stack = self._stack(*self._data.read_graph_op_creation_stack_trace(creation))
            builder.add(key, first.op_type, outputs, inputs, stack, first.wall_time)
        return builder.finish()

    def _traced(self, digest: Any) -> Tensor:
        def trace() -> Any:
            return self._events.read_graph_execution_traces_event(digest.locator).graph_execution_trace

        name, mode = f"{digest.op_name}:{digest.output_slot}", trace().tensor_debug_mode
        if mode != _MODES.FULL_TENSOR:
            return _without_value(name, mode)
        return protos.tensor_of(name, lambda: trace().tensor_proto)

    def _stack(self, host: str, frames: Sequence[tuple[str, int, str]]) -> tuple[Place, ...]:
        places = []
        for path, line, function in reversed(frames):
            if not _LIBRARY.search(path):
                copy, lines = self._source(host, path)
                text = "".join(lines[line - 1 : line])
                span = Span(copy, line, len(text) - len(text.lstrip()), line, len(text.encode()))
                places.append(Place(span, function, Role.USER))
        return tuple(places)

    def _copy_source(self, host: str, path: str) -> tuple[str, list[str]]:
        lines = self._data.source_lines(host, path) if (host, path) in self._data.source_file_list() else []
        folder = Path(self._contents.scratch.name)
        return str(folder / copy_source(folder, path, "\n".join(lines))), lines


def _without_value(name: str, mode: int) -> Tensor:
    """The other modes dump counts and flags, which must not pass for values."""
    return Tensor(name, UNKNOWN, absence=f"not kept in the mode {_MODES.Name(mode)}")

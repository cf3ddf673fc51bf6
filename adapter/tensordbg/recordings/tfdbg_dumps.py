"""Reads tfdbg's dump of one `Session.run`, or a folder of such dumps. It needs TensorFlow."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorflow.core.framework import graph_pb2
from tensorflow.core.util import event_pb2
from tensorflow.python.debug.lib import debug_data, debug_graphs

from tensordbg.graph.run import Tensor
from tensordbg.recordings import protos
from tensordbg.recordings.building import UNKNOWN, RunBuilder, by_slot, executions_of
from tensordbg.recordings.contents import CUT_OFF, Contents, Entry, Loaded

_METADATA = "_tfdbg_"


def read(path: Path, runs: Sequence[Path]) -> Contents:
    contents = Contents(path)
    for folder in runs:
        if found := _data_in(folder):
            number = len(contents.entries) + 1
            load = functools.partial(_load, contents, number, folder, found)
            contents.entries.append(Entry(number, "Session.run", "all", load))
    return contents


def _data_in(folder: Path) -> list[Any]:
    """Other debug ops give counts and statistics, which must not pass for values."""
    files = (each for each in folder.glob(f"{_METADATA}device_*/**/*_DebugIdentity_*") if each.is_file())
    data = (debug_data.DebugTensorDatum(str(folder), str(each.relative_to(folder))) for each in files)
    return sorted(data, key=lambda each: (each.timestamp, each.extended_timestamp))


def _load(contents: Contents, number: int, folder: Path, data: list[Any]) -> Loaded:
    builder, ops, inputs = RunBuilder(number, "Session.run"), dict[str, str](), dict[str, list[str]]()
    for path in folder.glob(f"{_METADATA}device_*/{_METADATA}graph_*"):
        try:
            graph = debug_graphs.DebugGraph(graph_pb2.GraphDef.FromString(_event(path).graph_def))
            ops, inputs = ops | graph.node_op_types, inputs | graph.node_inputs
        except DecodeError:
            contents.complain(f"{path} is cut off, so ops and inputs are missing.")
    for key, slots in executions_of([((0, each.node_name), each.output_slot) for each in data]):
        outputs = by_slot(key[1], {slot: _tensor(contents, data[n]) for slot, n in slots.items()})
        given = [builder.named(0, name) for name in inputs.get(key[1], ())]
        builder.add(key, ops.get(key[1], "?"), outputs, given, time=data[min(slots.values())].timestamp / 1e6)
    return builder.finish()


def _tensor(contents: Contents, datum: Any) -> Tensor:
    try:
        return protos.tensor_of(datum.tensor_name, lambda: _event(datum.file_path).summary.value[0].tensor)
    except (DecodeError, IndexError):
        contents.complain(f"{datum.file_path} is cut off. The whole tensors are shown.")
        return Tensor(datum.tensor_name, UNKNOWN, absence=CUT_OFF)


def _event(path: str | Path) -> Any:
    return event_pb2.Event.FromString(Path(path).read_bytes())

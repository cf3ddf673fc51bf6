"""Puts runs, findings and logged tensors into one recording. Any method may raise OSError."""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import IO, Literal

from tensordbg.checks.finding import Finding
from tensordbg.engine.recording.encoding import Encoder, Json
from tensordbg.engine.retention import size_of
from tensordbg.engine.texts import text_of
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node, Program
from tensordbg.graph.run import Execution, Run, Tensor
from tensordbg.store import array_files
from tensordbg.store.recording_folder import Folder, copy_source

# What a run's files hold: every tensor, those of chosen nodes, a finding's path alone, or no tensor.
Holding = Literal["all", "chosen", "path", "graph"]
_HEADER_BYTES = 128


class Archive:
    def __init__(self, path: Path, budget: int, values: Values) -> None:
        self.folder = Folder(path, budget)
        self._values = values
        self._sources: dict[str, str] = {}
        self.is_over_budget = False

    def add_run(self, run: Run, program: Program, is_chosen: Callable[[Node], bool] | None) -> None:
        chosen = [each for each in run.executions if is_chosen(each.node)] if is_chosen else None
        holding: Holding = "all" if chosen is None else "chosen"
        self._add(run, run.executions, program, holding, chosen or (), may_go=True)

    def add_graph(self, run: Run, program: Program) -> None:
        self._add(run, run.executions, program, "graph")

    def add_finding(self, finding: Finding, watch: Watch) -> None:
        """The run is the culprit's. The path to the harm may lead through others."""
        run, culprit, here = watch.run, finding.culprit, set(watch.run.executions)
        nearest = [each for each in (culprit, culprit.forward, *finding.path) if each in here]
        number = self._add(run, run.executions, watch.program, "path" if watch.is_trail else "all", nearest)
        places = {each: [number, position] for position, each in enumerate(run.executions)}
        elsewhere = [each for each in dict.fromkeys(finding.path) if each not in here]
        for other in dict.fromkeys(each.run for each in elsewhere):
            executions = other.executions if other else [each for each in elsewhere if not each.run]
            nodes = list(dict.fromkeys(each.node for each in executions))
            other = other or Run(nodes[0].run_number or run.number, "eager code")
            holding: Holding = "all" if other.executions else "path"
            number = self._add(other, executions, Program(other.title, [nodes]), holding, elsewhere)
            places |= {each: [number, position] for position, each in enumerate(executions)}
        self.folder.note(
            {
                "kind": "finding",
                "check": finding.check,
                "run": run.number,
                "node": culprit.node.name,
                "summary": finding.summary,
                "notes": list(finding.notes),
                "culprit": places[culprit],
                "path": [places[each] for each in finding.path if each in places],
            }
        )

    def add_logged(self, label: str, tensor: Tensor, run: int, node: Node) -> None:
        self.folder.make_room(size := _stored_size(tensor))
        if size > self.folder.room:
            self.is_over_budget = True
            return
        span = node.site and node.site.span
        site = span and [self._source(span.file), span.line, span.column, span.end_line, span.end_column]
        with self.folder.log() as file:
            value = self._write(file, tensor)
        record = {"run": run, "label": label, "op": node.op, "site": site, "value": value}
        self.folder.note({"kind": "logged", **record})

    def _add(
        self,
        run: Run,
        executions: Sequence[Execution],
        program: Program,
        holding: Holding,
        first: Iterable[Execution | None] = (),
        may_go: bool = False,
    ) -> int:
        """Returns its files' number. The `first` executions have the first claim on the budget."""
        encoder = Encoder(self._values, self._source)
        foremost = {
            encoder.tensors(tensor) for each in first if each for tensor in (*each.outputs, *each.inputs)
        }
        tables: Json = encoder.encode(executions, program, run.details) | {"injected": run.injected}
        tables["results"] = list(map(encoder.tensors, run.results))
        count = {"graph": 0, "chosen": len(foremost)}.get(holding)
        rows = list(zip(encoder.tensors.subjects, tables["tensors"], strict=True))[:count]
        groups = self._by_value(rows)
        self.folder.make_room(sum(_stored_size(tensor) for tensor, _ in groups))
        record = {"run": run.number, "title": run.title, "holds": holding}
        with self.folder.new_run(record, may_go) as (number, description, arrays):
            for tensor, sharing in groups:
                if arrays.tell() + _stored_size(tensor) > self.folder.room:
                    self.is_over_budget = True
                    continue
                value = self._write(arrays, tensor)
                for row in sharing:
                    row["value"] = value
            description.write(json.dumps(tables, separators=(",", ":")).encode())
        return number

    def _by_value(self, rows: Iterable[tuple[Tensor, Json]]) -> list[tuple[Tensor, list[Json]]]:
        """A weight has a record for each op that uses it, and is stored once."""
        groups: dict[Hashable, tuple[Tensor, list[Json]]] = {}
        for tensor, row in rows:
            if tensor.is_kept:
                value = tensor.spilled if tensor.value is None else tensor.value
                key = (self._values.frameworks.identity(value), tensor.spec)
                groups.setdefault(key, (tensor, []))[1].append(row)
        return list(groups.values())

    def _write(self, file: IO[bytes], tensor: Tensor) -> Json:
        values = self._values
        view = values.view(tensor)
        parts = {
            name: values.view(part) for name, part in view.parts.items() if values.is_tensor_type(type(part))
        }
        return array_files.append_view(file, view, parts)

    def _source(self, path: str) -> str:
        if path not in self._sources:
            self._sources[path] = copy_source(self.folder.path, path, text_of(path))
        return self._sources[path]


def _stored_size(tensor: Tensor) -> int:
    spec = tensor.spec
    is_widened = spec.dtype.startswith(("bfloat", "float8", "float6", "float4"))
    return _HEADER_BYTES + (4 * math.prod(n or 0 for n in spec.shape or ()) if is_widened else size_of(spec))

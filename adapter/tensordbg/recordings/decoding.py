"""The inverse of `engine/recording/encoding.py`. Damaged tables raise what indexing and unpacking raise."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tensordbg.engine.snapshots import Missing
from tensordbg.graph.node import Callee, Edge, Node, Origin, Program, Symbol
from tensordbg.graph.run import NOT_KEPT, Activation, Run, Tensor
from tensordbg.graph.site import Invocation, Moment, NodeKey, Place, Role, Span
from tensordbg.recordings.contents import Loaded
from tensordbg.tensors.view import Spec

T = TypeVar("T")
Json = dict[str, Any]


def spec_of(dtype: str, shape: Sequence[int | None] | None) -> Spec:
    return Spec(str(dtype), None if shape is None else tuple(None if n is None else int(n) for n in shape))


class Decoder:
    """A row can refer only to earlier ones of its table, so no chain of parents is a ring."""

    def __init__(self, tables: Json, files: Sequence[str], fill: Callable[[Tensor, Json], None]) -> None:
        self._tables = tables
        self._files = files
        self._tensors = [_tensor(row, fill) for row in tables["tensors"]]
        self._invocations = [
            Invocation(
                self._span(row["scope"]), {}, frozenset(row["locals"]), None, replica=row.get("replica")
            )
            for row in tables["invocations"]
        ]
        self._moments = list(map(self._moment, tables["moments"]))
        for invocation, row in zip(self._invocations, tables["invocations"], strict=True):
            invocation.moments = _all(self._moments, row["moments"])
        self._items = list(map(self._names, tables["items"]))
        self._places = [self._place(*row) for row in tables["places"]]
        self._origins: list[Origin] = []
        self._origins.extend(map(self._origin, tables["origins"]))
        self._nodes = list(map(self._node, tables["nodes"]))
        for node, row in zip(self._nodes, tables["nodes"], strict=True):
            node.inputs, node.controls = self._edges(row["inputs"]), tuple(_all(self._nodes, row["controls"]))
            node.callees = tuple(
                Callee(_all(self._nodes, arguments), _all(self._nodes, body), list(self._edges(results)))
                for arguments, body, results in row["callees"]
            )
        self._activations: list[Activation] = []
        self._activations.extend(map(self._activation, tables["activations"]))

    def decode(self, number: int, title: str) -> Loaded:
        tables = self._tables
        details = {
            name: {key: self._tensors[n] for key, n in value.items()} if isinstance(value, dict) else value
            for name, value in tables["details"].items()
        }
        run, done = Run(number, title, details, injected=list(tables["injected"])), []
        for row in tables["executions"]:
            inputs, outputs = (_all(self._tensors, row[key]) for key in ("inputs", "outputs"))
            node, activation = self._nodes[row["node"]], self._activations[row["activation"]]
            done.append(execution := run.new_execution(node, activation, inputs, outputs))
            execution.time, execution.seconds = (
                math.nan if row["time"] is None else row["time"],
                row["seconds"],
            )
            execution.run, run.is_profiled = run, run.is_profiled or execution.seconds is not None
            run.executions.append(execution)
        for execution, row in zip(done, tables["executions"], strict=True):
            execution.forward = _one(done, row["forward"])
        run.results = _all(self._tensors, tables.get("results", ()))
        outermost = _all(self._nodes, tables["outermost"])
        if not done:
            _pretend_to_run(run, outermost)
        bodies = [_all(self._nodes, body) for body in tables["bodies"]]
        ran = list(dict.fromkeys(each.node for each in run.executions))
        return Loaded(run, Program(title, bodies or [ran], outermost))

    def _span(self, row: Sequence[int]) -> Span:
        return Span(self._files[row[0]], *map(int, row[1:]))

    def _moment(self, row: Json) -> Moment:
        statement, invocation = self._span(row["statement"]), _one(self._invocations, row["invocation"])
        before, assigned = self._names(row["before"]), self._names(row["assigned"])
        return Moment(statement, invocation, before, assigned, runs_graph=row["runs_graph"])

    def _place(
        self, span: list[int], function: str, role: str, moment: int | None, item: int | None
    ) -> Place:
        found = _one(self._moments, moment), _one(self._items, item)
        return Place(self._span(span), str(function), Role[role.upper()], *found)

    def _origin(self, row: Json) -> Origin:
        key, stack = _key((row["graph"], row["name"])), tuple(_all(self._places, row["stack"]))
        gradients = {slot: list(map(self._value, found)) for slot, found in row["gradients"]}
        forward = _one(self._origins, row["forward"])
        return Origin(key, str(row["op"]), stack, row["pass"], forward, gradients, replica=row.get("replica"))

    def _node(self, row: Json) -> Node:
        outputs, attributes = tuple(spec_of(*each) for each in row["outputs"]), dict(row["attributes"])
        origin = self._origins[row["origin"]]
        return Node(origin, outputs, (), row["source"], attributes.copy, row["ends_line"])

    def _edges(self, rows: Iterable[Sequence[int]]) -> tuple[Edge, ...]:
        return tuple(Edge(self._nodes[node], slot) for node, slot in rows)

    def _activation(self, row: Json) -> Activation:
        return Activation(
            row["body"],
            _one(self._activations, row["parent"]),
            _one(self._nodes, row["caller"]),
            row["iteration"],
            {_key(key): self._tensors[n] for key, n in row["arguments"]},
            {_key(key): (self._tensors[n], remark) for key, n, remark in row["aliases"]},
            row.get("replica"),
        )

    def _names(self, row: Json) -> dict[str, object]:
        return {name: self._value(value) for name, value in row.items()}

    def _value(self, value: object) -> object:
        match value:
            case {"tensor": int(position)}:
                return self._tensors[position]
            case {"symbol": [key, int(slot), str(dtype), shape]}:
                return Symbol(_key(key), slot, spec_of(dtype, shape))
            case {"list": list(items)}:
                return list(map(self._value, items))
            case {"tuple": list(items)}:
                return tuple(map(self._value, items))
            case {"dict": list(pairs)}:
                return {key: self._value(each) for key, each in pairs}
            case {"float": str(text)}:
                return float(text)
            case {"missing": str(why)}:
                return Missing(why)
        return value


def _tensor(row: Json, fill: Callable[[Tensor, Json], None]) -> Tensor:
    tensor = Tensor(str(row["name"]), spec_of(row["dtype"], row["shape"]))
    tensor.absence, tensor.remark = row.get("absence", NOT_KEPT), row.get("remark", "")
    tensor.is_injected = "injected" in row
    if "value" in row:
        fill(tensor, row["value"])
    return tensor


def _pretend_to_run(run: Run, nodes: Sequence[Node]) -> None:
    """A graph alone is shown as a run of which no value was kept."""
    activation = Activation(run)

    @functools.cache
    def outputs(node: Node) -> list[Tensor]:
        return [Tensor(f"{node.name}:{slot}", spec) for slot, spec in enumerate(node.outputs)]

    for node in nodes:
        inputs = [each for source, slot in node.inputs for each in outputs(source)[slot : slot + 1]]
        run.executions.append(run.new_execution(node, activation, inputs, outputs(node)))
        run.executions[-1].time = math.nan


def _key(row: Sequence[Any]) -> NodeKey:
    return int(row[0]), str(row[1])


def _one(table: Sequence[T], position: int | None) -> T | None:
    return None if position is None else table[position]


def _all(table: Sequence[T], positions: Iterable[int]) -> list[T]:
    return [table[position] for position in positions]

"""One run as tables of JSON, whose rows refer to each other by position."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from tensordbg.engine import snapshots
from tensordbg.engine.retention import size_of
from tensordbg.engine.snapshots import Missing
from tensordbg.engine.values import Values
from tensordbg.graph.node import Edge, Node, Origin, Program, Symbol
from tensordbg.graph.run import NOT_KEPT, Activation, Execution, Tensor
from tensordbg.graph.site import Invocation, Moment, Place, Span
from tensordbg.tensors.lazy import np

T = TypeVar("T")
Json = dict[str, Any]
# Of a list or a dict that a name holds.
_MOST_LEAVES = 64
# Of a tensor that a name holds and no node of the run touches, such as the last step's logits.
_MOST_OTHER_BYTES = 1 << 16
_LONGEST_ATTRIBUTE = 1000


class _Table(Generic[T]):
    def __init__(self, encode: Callable[[T], Any]) -> None:
        self._encode = encode
        self._positions: dict[int, int] = {}
        self.subjects: list[T] = []
        self.rows: list[Any] = []

    def __call__(self, subject: T | None) -> int | None:
        """A row comes after those of its own table that it refers to."""
        if subject is not None and id(subject) not in self._positions:
            self.rows.append(self._encode(subject))
            self._positions[id(subject)] = len(self.subjects)
            self.subjects.append(subject)
        return self.find(subject)

    def find(self, subject: object) -> int | None:
        return self._positions.get(id(subject))


class Encoder:
    """It leaves the elements to its caller, who adds a "value" to the rows of `tensors`."""

    def __init__(self, values: Values, source_name: Callable[[str], str]) -> None:
        self._values = values
        self._source_name = source_name
        self._files: dict[str, int] = {}
        self._bodies: dict[Hashable, int] = {}
        self._by_identity: dict[Hashable, Tensor] = {}
        self._of_run: dict[Tensor, None] = {}
        self.tensors = _Table(self._tensor)
        self._invocations: _Table[Invocation] = _Table(self._invocation)
        self._moments = _Table(self._moment)
        self._items = _Table(self._names)
        self._places = _Table(self._place)
        self._origins: _Table[Origin] = _Table(self._origin)
        self._nodes = _Table(self._node)
        self._activations: _Table[Activation] = _Table(self._activation)

    def encode(
        self, executions: Sequence[Execution], program: Program, details: Mapping[str, object]
    ) -> Json:
        self._of_run = dict.fromkeys(each for e in executions for each in (*e.inputs, *e.outputs))
        for tensor in (each for each in self._of_run if each.value is not None):
            self._by_identity.setdefault(self._values.frameworks.identity(tensor.value), tensor)
        positions = {execution: position for position, execution in enumerate(executions)}
        tables: Json = {
            "executions": [self._execution(each, positions, executions[0].time) for each in executions],
            "outermost": self._node_list(program.outermost),
            "bodies": list(map(self._node_list, program.bodies)),
            "details": {name: self._detail(value) for name, value in details.items()},
        }
        self._link_nodes()
        for invocation, row in zip(self._invocations.subjects, self._invocations.rows, strict=True):
            row["moments"] = [n for each in invocation.moments if (n := self._moments.find(each)) is not None]
        for name in ("invocations", "moments", "items", "places", "origins", "nodes", "activations"):
            tables[name] = getattr(self, f"_{name}").rows
        return tables | {"files": list(map(self._source_name, self._files)), "tensors": self.tensors.rows}

    def _execution(self, execution: Execution, positions: Mapping[Any, int], start: float) -> Json:
        return {
            "node": self._nodes(execution.node),
            "activation": self._activations(execution.activation),
            "inputs": list(map(self.tensors, execution.inputs)),
            "outputs": list(map(self.tensors, execution.outputs)),
            "forward": positions.get(execution.forward),
            "time": None if math.isnan(time := execution.time - start) else round(time, 6),
            "seconds": execution.seconds,
        }

    def _tensor(self, tensor: Tensor) -> Json:
        row = {"name": tensor.name, "dtype": tensor.spec.dtype, "shape": tensor.spec.shape}
        rest = {"absence": tensor.absence != NOT_KEPT and tensor.absence, "remark": tensor.remark}
        return row | {key: value for key, value in (rest | {"injected": tensor.is_injected}).items() if value}

    def _activation(self, activation: Activation) -> Json:
        return {
            "body": self._bodies.setdefault(activation.body, len(self._bodies)),
            "parent": self._activations(activation.parent),
            "caller": self._nodes(activation.caller),
            "iteration": activation.iteration,
            "arguments": [[key, self.tensors(each)] for key, each in activation.arguments.items()],
            "aliases": [[key, self.tensors(each), how] for key, (each, how) in activation.aliases.items()],
            "replica": activation.replica,
        }

    def _node_list(self, nodes: Iterable[Node]) -> list[int | None]:
        return list(map(self._nodes, nodes))

    def _node(self, node: Node) -> Json:
        return {
            "origin": self._origins(node.origin),
            "outputs": [[spec.dtype, spec.shape] for spec in node.outputs],
            "source": node.source,
            "ends_line": node.ends_line,
            "attributes": {
                name: value if _is_plain_number(value) else str(value)[:_LONGEST_ATTRIBUTE]
                for name, value in node.attributes().items()
            },
        }

    def _link_nodes(self) -> None:
        """A loop's edges lead forwards too, so these wait until every node has its row."""

        def edges(listed: Iterable[Edge]) -> list[list[int]]:
            return [[n, slot] for node, slot in listed if (n := self._nodes.find(node)) is not None]

        # The lists grow on the way.
        for node, row in zip(self._nodes.subjects, self._nodes.rows, strict=True):
            row["callees"] = [
                [self._node_list(each.arguments), self._node_list(each.nodes), edges(each.results)]
                for each in node.callees
            ]
        for node, row in zip(self._nodes.subjects, self._nodes.rows, strict=True):
            row["inputs"] = edges(node.inputs)
            row["controls"] = [n for n, _ in edges(Edge(each, 0) for each in node.controls)]

    def _origin(self, origin: Origin) -> Json:
        return {
            "graph": origin.key[0],
            "name": origin.key[1],
            "op": origin.op,
            "pass": origin.pass_,
            "stack": list(map(self._places, origin.stack)),
            "forward": self._origins(origin.forward),
            "gradients": [[slot, list(map(self._leaf, found))] for slot, found in origin.gradients.items()],
            "replica": origin.replica,
        }

    def _span(self, span: Span) -> list[int]:
        file = self._files.setdefault(span.file, len(self._files))
        return [file, span.line, span.column, span.end_line, span.end_column]

    def _place(self, place: Place) -> list[object]:
        role, moment = place.role.name.lower(), self._moments(place.moment)
        return [self._span(place.span), place.function, role, moment, self._items(place.item)]

    def _invocation(self, invocation: Invocation) -> Json:
        scope = self._span(invocation.scope)
        return {"scope": scope, "locals": sorted(invocation.local_names), "replica": invocation.replica}

    def _moment(self, moment: Moment) -> Json:
        return {
            "statement": self._span(moment.statement),
            "invocation": self._invocations(moment.invocation),
            "before": self._names(moment.before),
            "assigned": self._names(moment.assigned),
            "runs_graph": moment.runs_graph,
        }

    def _names(self, names: Mapping[str, object]) -> Json:
        def is_small(value: object) -> bool:
            return sum(1 for _ in snapshots.leaves(value)) <= _MOST_LEAVES

        return {name: self._frozen(value if is_small(value) else Missing()) for name, value in names.items()}

    def _frozen(self, value: Any, depth: int = 0) -> object:
        if depth >= snapshots.DEEPEST_CONTAINER or not snapshots.is_container(value):
            return self._leaf(snapshots.as_it_was(value, self._values.frameworks))
        if not isinstance(value, dict):
            return {"list" if type(value) is list else "tuple": [self._frozen(v, depth + 1) for v in value]}
        if not all(type(key) in (str, int) for key in value):
            return self._leaf(Missing())
        return {"dict": [[key, self._frozen(each, depth + 1)] for key, each in value.items()]}

    def _leaf(self, value: Any) -> object:
        """Strings are left out, for they may be secrets."""
        value = self._values.frameworks.symbol(value) or value
        if isinstance(value, np.number | np.bool_):
            value = value.item()
        if value is None or _is_plain_number(value):
            return value
        if isinstance(value, float):
            return {"float": str(value)}
        if isinstance(value, Symbol):
            return {"symbol": [value.node, value.slot, value.spec.dtype, value.spec.shape]}
        if isinstance(value, Tensor) or self._values.has_elements(value):
            record = self._record_of("", value)
            if record in self._of_run or size_of(record.spec) <= _MOST_OTHER_BYTES:
                return {"tensor": self.tensors(record)}
        return {"missing": value.why if isinstance(value, Missing) else NOT_KEPT}

    def _detail(self, value: object) -> object:
        if not isinstance(value, Mapping):
            return str(value)
        is_tensor = self._values.is_tensor_type
        return {
            name: self.tensors(self._record_of(name, each if is_tensor(type(each)) else np.asarray(each)))
            for name, each in value.items()
        }

    def _record_of(self, name: str, value: object) -> Tensor:
        if isinstance(value, Tensor):
            return value
        identity = self._values.frameworks.identity(value)
        if identity not in self._by_identity:
            self._by_identity[identity] = Tensor(name, self._values.view(value).spec, value)
        return self._by_identity[identity]


def _is_plain_number(value: Any) -> bool:
    return math.isfinite(value) if type(value) is float else type(value) in (int, bool) and abs(value) < 2**64

"""Values and node frames as trees of named rows, for any front end to show."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tensordbg.engine import lineage, models, snapshots
from tensordbg.engine.snapshots import Missing
from tensordbg.engine.stop import Frame, Stop
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution, Tensor
from tensordbg.graph.site import Place
from tensordbg.tensors.device import Elements
from tensordbg.tensors.lazy import np
from tensordbg.tensors.slices import Page, slices
from tensordbg.tensors.statistics import kind_of, measure
from tensordbg.tensors.text import MOST_ELEMENTS, element_text, summary
from tensordbg.tensors.view import view_of_array

_LONGEST_NAME = 24


class Row(NamedTuple):
    name: str
    value: object
    # Gives the value again. One that starts with "[" or "." follows the parent's expression.
    expression: str | None = None


@dataclass(frozen=True, slots=True)
class Text:
    """Shown as it is, with nothing inside."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Group:
    text: str
    rows: Callable[[], Iterable[Row]]


def is_presented(kind: type, values: Values) -> bool:
    is_model = values.frameworks.of_model_type(kind) is not None
    return kind in (Text, Missing, Group, Page) or values.is_tensor_type(kind) or is_model


def has_rows(kind: type) -> bool:
    return kind not in (Text, Missing)


def describe(value: object, values: Values) -> str:
    if isinstance(value, Text | Group):
        return value.text
    if isinstance(value, Missing):
        return value.why
    if model := models.model_of(value, values):
        return models.summary(model, values)
    return summary(view_of_array(value.rows) if isinstance(value, Page) else values.view(value))


def rows(value: object, values: Values) -> list[Row]:
    """A tensor's are its statistics, gradient and producing node, then its slices."""
    if isinstance(value, Group):
        return list(value.rows())
    if isinstance(value, Page):
        return [Row(name, _element(child)) for name, child in value.children()]
    if model := models.model_of(value, values):
        return [Row(path.removeprefix("."), part, path) for path, part in model.parts.items()]
    view, found = values.view(value), []
    elements = view.elements
    if elements is not None and 0 < elements.size <= MOST_ELEMENTS and kind_of(elements) != "other":
        found.append(Row("statistics", Group("", lambda: _facts(statistics(elements)))))
    if view.gradient is not None:
        found.append(Row("gradient", view.gradient))
    tensor = values.resolve(value)
    if not isinstance(tensor, Tensor):
        tensor = _made_in(values, value)
    if isinstance(tensor, Tensor) and (producer := tensor.producer):
        found += _gradients(tensor, producer, values)
        found.append(Row("node", _node_group(producer)))
    found += [Row(name, part) for name, part in view.parts.items()]
    if elements is not None and not view.parts:
        found += [Row(name, _element(child), name) for name, child in slices(elements)]
    return found


def scopes(stop: Stop, frame: Frame) -> dict[str, Group]:
    execution = frame.execution
    if not frame.is_node:
        context = stop.context(frame)
        resolve, names = context.values.resolve, context.names.locals()
        local = [Row(name, snapshots.map_leaves(value, resolve), name) for name, value in names.items()]
        return {"Locals": Group("", lambda: local)}
    outputs = execution.outputs
    output_rows = [
        Row(_shortened(tensor.name), tensor, "$out" if len(outputs) == 1 else f"$out[{slot}]")
        for slot, tensor in enumerate(outputs)
    ]
    run = stop.watch.run
    facts = {"number": run.number, "of": run.title, "nodes so far": stop.cursor.index + 1}
    return {
        "Outputs": Group("", lambda: output_rows),
        "Inputs": Group("", lambda: _inputs(execution, "$inputs")),
        "Node": Group("", lambda: _node_rows(execution)),
        "Run": Group("", lambda: _facts(facts | dict(run.details))),
    }


def _shortened(name: str) -> str:
    """A long name would push its value out of a side bar, and the frame has it in full."""
    return f"…/{name.rpartition('/')[2]}" if len(name) > _LONGEST_NAME and "/" in name else name


def _inputs(execution: Execution, word: str = "") -> list[Row]:
    names = [tensor.name for tensor in execution.inputs]
    # An editor tells rows apart by their names.
    return [
        Row(name if names.count(name) == 1 else f"{name} ({index})", tensor, word and f"{word}[{index}]")
        for index, (name, tensor) in enumerate(zip(names, execution.inputs, strict=True))
    ]


def _node_group(execution: Execution) -> Group:
    node = execution.node
    where = f" at {_where(node.site)}" if node.site else ""
    inputs = Row("inputs", Group(str(len(execution.inputs)), lambda: _inputs(execution)))
    return Group(f"{node.name} ({node.op}){where}", lambda: [*_node_rows(execution), inputs])


def _node_rows(execution: Execution) -> list[Row]:
    node, origin = execution.node, execution.node.origin
    stack = lineage.creation_stack(execution)
    callers = [each.caller.name for each in execution.activation.chain() if each.caller]
    return _facts(
        {
            "name": node.name,
            "op": node.op,
            "pass": origin.pass_,
            "replica": execution.replica,
            "site": node.site and _where(node.site),
            "forward node": origin.forward and origin.forward.key[1],
            "called through": " > ".join(reversed(callers)),
            "iteration": ".".join(map(str, execution.iterations)),
            "attributes": node.attributes(),
            "creation stack": {f"{i} {p.function}": _where(p) for i, p in enumerate(stack)},
        }
    )


def _facts(facts: Mapping[str, object]) -> list[Row]:
    def shown(value: object) -> object:
        if isinstance(value, Mapping):
            return Group(str(len(value)), lambda: _facts(value))
        return Text(str(value)) if isinstance(value, str | int | float | list) else value

    def is_empty(value: object) -> bool:
        return value is None or (isinstance(value, str | Mapping) and not value)

    return [Row(name, shown(value)) for name, value in facts.items() if not is_empty(value)]


def statistics(elements: Elements) -> dict[str, float]:
    found = measure(elements)
    counts = {"NaN": found.nan, "+Inf": found.positive_inf, "-Inf": found.negative_inf}
    spread = {"min": found.minimum, "max": found.maximum, "mean": found.mean, "std": found.deviation}
    if kind_of(elements) == "complex":
        spread = {f"{name} |z|": number for name, number in spread.items()}
    facts: dict[str, float] = {"elements": found.size, "zeros": found.zeros}
    is_float = kind_of(elements) in ("real", "complex")
    return facts | (counts if is_float else {}) | (spread if found.finite else {})


def _gradients(tensor: Tensor, producer: Execution, values: Values) -> list[Row]:
    # In a loop there is one gradient for each iteration, and this would show the wrong one.
    slots = [each.name for each in producer.outputs]
    if producer.previous or producer.iterations or tensor.name not in slots:
        return []
    if values.viewpoint and values.viewpoint.run.latest.get(producer.node.key) is not producer:
        return []
    found = producer.node.origin.gradients.get(slots.index(tensor.name), [])
    names = ["gradient", *(f"gradient {n}" for n in range(2, len(found) + 1))]
    return [Row(name, values.resolve(each)) for name, each in zip(names, found, strict=False)]


def _made_in(values: Values, value: object) -> Tensor | None:
    """The run's first record of the value. Later ones are views of all of it."""
    executions = values.viewpoint.run.executions if values.viewpoint else ()
    seen = (t for each in executions for t in (*each.inputs, *each.outputs) if t.value is not None)
    identity = values.frameworks.identity
    wanted = identity(value)
    return next((tensor for tensor in seen if identity(tensor.value) == wanted), None)


def _element(value: object) -> object:
    if isinstance(value, np.str_ | np.bytes_):
        return value.item()
    return Text(element_text(value)) if isinstance(value, np.generic) else value


def _where(place: Place) -> str:
    return f"{os.path.basename(place.span.file)}:{place.span.line}"

"""What is noted about each graph and function as it is built. Keeps none of them alive."""

import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from tensordbg.engine.engine import Engine
from tensordbg.graph.node import Origin, Symbol
from tensordbg.runtimes.tensorflow import ops
from tensordbg.tensors.view import Spec

_SYMBOL = "_tensordbg_symbol"


@dataclass(eq=False, slots=True)
class GraphRecord:
    number: int
    origins: dict[str, Origin] = field(default_factory=dict)


@dataclass(eq=False)
class FunctionRecord:
    """A function's definition renames some nodes, but lists them in the same order as this."""

    graph: int
    arguments: list[tuple[Origin, Spec]]
    nodes: list[tuple[Origin, tuple[Spec, ...]]]
    # It, or a function that it calls, has a random op with a seed.
    has_seeded_ops: bool
    # Filled in by `functions` at the first call that needs it.
    analysis: Any = None


class _Building(threading.local):
    # The op that TensorFlow is copying into another graph.
    copied: Any = None
    # Inside a function that tf.data will run on threads of its own.
    is_for_dataset = False


building = _Building()
functions: "weakref.WeakValueDictionary[bytes, FunctionRecord]" = weakref.WeakValueDictionary()
_graphs: "weakref.WeakKeyDictionary[Any, GraphRecord]" = weakref.WeakKeyDictionary()


def graph_record(engine: Engine, graph: Any) -> GraphRecord:
    return _graphs.get(graph) or _graphs.setdefault(graph, GraphRecord(engine.new_graph_number()))


def origin_of(engine: Engine, op: Any) -> Origin:
    """An imported op gets one with no stack."""
    record, name = graph_record(engine, op.graph), op.name
    return record.origins.get(name) or record.origins.setdefault(name, Origin((record.number, name), op.type))


def symbol_of(engine: Engine, tensor: Any) -> Symbol:
    symbol: Symbol | None = getattr(tensor, _SYMBOL, None)
    if symbol is None:
        key = origin_of(engine, tensor.op).key
        symbol = Symbol(key, tensor.value_index, ops.spec_of(tensor), weakref.ref(tensor))
        setattr(tensor, _SYMBOL, symbol)
    return symbol

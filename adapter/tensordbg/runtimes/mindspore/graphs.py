"""What can be told of a graph that MindSpore has compiled."""

import re
from dataclasses import dataclass
from typing import Any

# A branch's own graph is not in the listing, so it may do anything.
_WRITES = re.compile(rb"Assign|Apply|Adam|SGD|Lamb|Scatter|Inplace|Switch")


@dataclass(frozen=True, slots=True)
class Graph:
    parameters: list[Any]
    may_write: bool
    prints: bool

    @staticmethod
    def read(executor: Any, phase: str) -> "Graph":
        listing = executor.get_func_graph_proto(phase, "anf_ir", False)
        return Graph(
            list(executor.get_params(phase).values()), bool(_WRITES.search(listing)), b"Print" in listing
        )

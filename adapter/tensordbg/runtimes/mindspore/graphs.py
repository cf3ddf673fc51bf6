"""What can be told of a graph that MindSpore has compiled."""

import re
from dataclasses import dataclass
from typing import Any

# A branch's own graph is not in the listing, so it may do anything.
_WRITES = re.compile(rb"Assign|Apply|Adam|SGD|Lamb|Scatter|Inplace|Switch")
_OPTIMIZERS_OWN = {"global_step", "learning_rate", "momentum", "beta1_power", "beta2_power"}


@dataclass(frozen=True, slots=True)
class Graph:
    parameters: list[Any]
    # All but an optimizer's moments, which are most of the memory and take no part in the gradient.
    inputs: list[Any]
    weights: list[Any]
    may_write: bool
    has_optimizer: bool
    prints: bool

    @staticmethod
    def read(executor: Any, phase: str) -> "Graph":
        listing, named = executor.get_func_graph_proto(phase, "anf_ir", False), executor.get_params(phase)
        # Each of MindSpore's optimizers counts its steps, and names a moment as in `moment1.dense.weight`.
        has_optimizer = "global_step" in named
        inputs = {
            name: each for name, each in named.items() if not (has_optimizer and _is_moment(name, named))
        }
        weights = [
            each
            for name, each in inputs.items()
            if each.param_info.requires_grad and name not in _OPTIMIZERS_OWN
        ]
        may_write, prints = bool(_WRITES.search(listing)), b"Print" in listing
        return Graph(list(named.values()), list(inputs.values()), weights, may_write, has_optimizer, prints)


def _is_moment(name: str, names: dict[str, Any]) -> bool:
    kind, _, weight = name.partition(".")
    return weight in names and bool(
        re.fullmatch(r"moments?\d?|accum\w*|stat|adam_[mv]|lamb_[mv]|vhat|mean_\w+", kind)
    )

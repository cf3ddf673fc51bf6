"""Names for the nodes of frameworks that give them none: `<module path or function>/<op>`."""

import re
from collections import Counter
from collections.abc import Sequence

from tensordbg.engine.sources import statement_of
from tensordbg.graph.node import Origin, Pass
from tensordbg.graph.site import Place, Role

_GRADIENTS = "gradients/"


def node_name(op: str, scope: str, pass_: Pass, forward: Origin | None) -> str:
    if pass_ == "backward":
        scope = _GRADIENTS + (forward.key[1].removeprefix(_GRADIENTS) if forward else scope)
    elif pass_ == "update":
        scope = "optimizer"
    return "/".join(filter(None, [scope.rstrip("/"), op]))


def on_replica(name: str, replica: int | None) -> str:
    """As in a TensorFlow graph, the first replica's names have no prefix."""
    return f"replica_{replica}/{name}".rstrip("/") if replica else name


def without_replica(name: str) -> str:
    return re.sub(r"\breplica_\d+/", "", name)


def function_scope(stack: Sequence[Place]) -> str:
    """The user's innermost function. A lambda or a comprehension counts as the function that it is in."""
    site = next((place for place in stack if place.role is Role.USER), None)
    statement = site and statement_of(site.span)
    return statement.scope.name if statement and statement.scope.parent else ""


class Repeats:
    """Tells apart the nodes of one run that have the same name."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def next_for(self, name: str) -> str:
        candidate, count = name, self._counts[name]
        while self._counts[candidate]:
            candidate, count = f"{name}_{count}", count + 1
        return candidate

    def unique(self, name: str) -> str:
        candidate = self.next_for(name)
        self._counts[candidate] = 1
        if candidate != name:
            self._counts[name] = int(candidate.rpartition("_")[2]) + 1
        return candidate

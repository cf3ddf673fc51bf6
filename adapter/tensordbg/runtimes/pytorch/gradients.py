"""Finds the forward node of the derivative that autograd is running.

Autograd numbers its nodes as it creates them, just before the op that each one differentiates.
"""

import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from tensordbg.graph.node import Origin
from tensordbg.runtimes.pytorch.mode import state

# A generator's gradient is taken a run or two after its forward pass.
_RUNS_REMEMBERED = 3
_MOST_LINKS = 100_000


@dataclass(eq=False, slots=True)
class _Link:
    """The ops that ran after autograd had created these nodes, and before it created another."""

    numbers: range
    run: int
    previous: Origin | None
    # Those of the same expression as the first, or of the same custom function.
    origins: list[Origin]
    is_custom: bool
    is_open: bool = True
    thread: int = field(default_factory=threading.get_ident)


class _Latest(threading.local):
    link: _Link | None = None
    origin: Origin | None = None


class Links:
    def __init__(self) -> None:
        # Each thread counts for itself, so a number may have several.
        self._by_number: dict[int, list[_Link]] = {}
        self._oldest_first: deque[_Link] = deque()
        self._latest = _Latest()
        self._lock = threading.Lock()

    def note(self, origin: Origin, run: int, is_custom: bool) -> None:
        """Call for each op. `is_custom` is whether it runs within an `autograd.Function`."""
        latest, now = self._latest, torch._C._autograd._get_sequence_nr()
        if now != state.sequence:
            latest.link = _Link(range(state.sequence, now), run, latest.origin, [origin], is_custom)
            state.sequence = now
            self._add(latest.link)
        elif (link := latest.link) and link.is_open:
            link.is_open = is_custom if link.is_custom else _span(origin) == _span(link.origins[0])
            link.origins += [origin] * link.is_open
        latest.origin = origin

    def forward(self, derivative: Any) -> Origin | None:
        """None unless it is certain."""
        links = self._by_number.get(derivative._sequence_nr(), [])
        found = [origin for link in links if (origin := _choose(link, derivative))]
        if len(found) > 1 or any(link.thread != threading.get_ident() for link in links):
            found = [origin for origin in found if _is_derivative_of(derivative, origin)]
        return found[0] if len(found) == 1 else None

    def exact_links(self, roots: Iterable[Any]) -> Iterator[tuple[Any, Origin]]:
        """The derivatives beneath the roots whose inputs are the gradients of one node's outputs."""
        waiting = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
        seen = set()
        while waiting:
            derivative = waiting.pop()
            if derivative is not None and derivative not in seen:
                seen.add(derivative)
                waiting += [following for following, _ in derivative.next_functions]
                if (origin := self.forward(derivative)) and _is_derivative_of(derivative, origin):
                    yield derivative, origin

    def _add(self, link: _Link) -> None:
        with self._lock:
            self._oldest_first.append(link)
            for number in link.numbers:
                self._by_number.setdefault(number, []).append(link)
            while (
                len(self._oldest_first) > _MOST_LINKS
                or self._oldest_first[0].run < link.run - _RUNS_REMEMBERED
            ):
                oldest = self._oldest_first.popleft()
                for number in oldest.numbers:
                    self._by_number[number].remove(oldest)
                    if not self._by_number[number]:
                        del self._by_number[number]


def _choose(link: _Link, derivative: Any) -> Origin | None:
    if isinstance(derivative, BackwardCFunction):
        return link.origins[-1] if link.is_custom and derivative._sequence_nr() == link.numbers[-1] else None
    if derivative.name().endswith("CopySlices"):
        # For a write through a view, and created after it.
        return link.previous
    # `vmap` may run several ops for one.
    return next((each for each in link.origins if _is_derivative_of(derivative, each)), link.origins[0])


def _is_derivative_of(derivative: Any, origin: Origin) -> bool:
    return re.sub(r"Backward\d*$", "", derivative.name()).lower() == origin.op.replace("_", "")


def _span(origin: Origin) -> object:
    return origin.site and origin.site.span

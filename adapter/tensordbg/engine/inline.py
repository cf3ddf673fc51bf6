"""At a stop, the value at the end of each line that has run. Lines are those of the text that runs."""

import itertools
import math
from collections.abc import Callable, Container, Iterator
from types import FrameType

from tensordbg.engine import lineage
from tensordbg.engine.assignments import certain_source
from tensordbg.engine.lineage import Viewpoint
from tensordbg.engine.names import nearest_moment
from tensordbg.engine.sources import own_line, source_of, statement_of
from tensordbg.engine.values import Values
from tensordbg.graph.run import Execution
from tensordbg.graph.site import Moment, Place, Role, Span
from tensordbg.store.files import canonical
from tensordbg.tensors.text import summary

_MOST_SEARCHED = 20_000
# The editor's other requests wait for this one. Past this many in all, a tensor shows its shape alone.
_MOST_ELEMENTS = 1 << 24

Shown = dict[int, list[tuple[str, object]]]


def results(viewpoint: Viewpoint, path: str, lines: Container[int]) -> Shown:
    """Each line's latest result, in the calls and iterations that the viewpoint is in."""
    anchor = viewpoint.forward() or viewpoint.execution
    ours = {each.body: each for each in anchor.activation.chain()}
    stack = lineage.creation_stack(anchor)
    moments = {
        p.moment.invocation.scope: p.moment for p in reversed(stack) if p.moment and p.moment.invocation
    }
    head = viewpoint.run.executions[viewpoint.now - viewpoint.run.executions[0].index]
    # A calling line has no result until its call has returned.
    under_way = {place.moment for place in lineage.creation_stack(head) if place is not head.node.site}
    under_way -= {head.node.site.moment if head.node.site else None}
    found: Shown = {}
    for execution in _latest_first(viewpoint):
        if not all(ours.get(each.body, each) is each for each in execution.activation.chain()):
            continue
        for place in lineage.creation_stack(execution):
            if place.role in (Role.OUTSIDE, Role.LIBRARY) or canonical(place.span.file) != canonical(path):
                continue
            line = own_line(place.span)
            if (
                line in lines
                and line not in found
                and place.moment not in under_way
                and _goes_with(place, moments)
            ):
                found[line] = [
                    (execution.node.name.rpartition("/")[2], each) for each in execution.outputs[:1]
                ]
    return found


def assigned(frame: FrameType, lines: Container[int], is_tensor: Callable[[object], bool]) -> Shown:
    """At a Python stop no node was kept, so a line shows the tensors that its names still hold."""
    current = source_of(frame.f_code.co_filename).statement_at(frame.f_lineno)
    found: Shown = {}
    for name, value in frame.f_locals.items():
        if (
            current
            and is_tensor(value)
            and (source := certain_source(name, current))
            and source.span.line in lines
        ):
            found.setdefault(source.span.line, []).append((name, value))
    return found


def texts(shown: Shown, values: Values) -> dict[int, str]:
    room, found = _MOST_ELEMENTS, {}
    for line, tensors in shown.items():
        parts = []
        for name, tensor in tensors:
            view = values.view(tensor)
            size = math.prod(view.elements.shape) if view.elements is not None else 0
            parts.append(f"{name} = {summary(view) if size <= room else view.spec}")
            room -= size * (size <= room)
        found[line] = ", ".join(parts)
    return {line: text for line, text in found.items() if text}


def _latest_first(viewpoint: Viewpoint) -> Iterator[Execution]:
    earlier = (each for each in reversed(viewpoint.run.executions) if each.index <= viewpoint.now)
    return (
        each
        for each in itertools.islice(earlier, _MOST_SEARCHED)
        if each.node.origin.pass_ == "forward" and each.node.source != "argument"
    )


def _goes_with(place: Place, moments: dict[Span, Moment]) -> bool:
    """Whether it is of the same call of its function, and the same pass through a loop, as the stop."""
    invocation = place.moment.invocation if place.moment else None
    now = moments.get(invocation.scope) if invocation else None
    if now is None or now.invocation is None or place.moment is None:
        return True
    statement = statement_of(place.moment.statement)
    return statement is not None and nearest_moment(now.invocation, now, statement) is place.moment

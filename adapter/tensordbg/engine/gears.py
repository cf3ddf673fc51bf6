"""How closely each run has to be watched for the breakpoints' sake."""

import functools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Container, Sequence
from types import FrameType
from typing import TYPE_CHECKING

from tensordbg.engine import waiting
from tensordbg.engine.armed import Target
from tensordbg.engine.breakpoints import Breakpoint
from tensordbg.engine.sources import statement_of
from tensordbg.graph.node import Node, Program
from tensordbg.graph.site import Place, Role
from tensordbg.store.files import canonical

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine


class _Thread(threading.local):
    # A run, and the hits that were counted for it ahead.
    counted: tuple[int, Sequence[tuple[Breakpoint, int]]] = (0, ())


class Gears:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._thread = _Thread()
        # The identities of those that cannot stop in the coming eager run.
        self._asleep: set[int] = set()
        # While hits are only being counted, whether an eager op has to be seen. Hooks check this first.
        self.wants_op: Callable[[str], bool] | None = None
        self._counting: list[Breakpoint] = []

    def is_awake(self, point: Breakpoint) -> bool:
        """In the eager run that is under way, or comes next."""
        return id(point) not in self._asleep

    def review(self, needs_every_op: bool) -> bool:
        """Call when anything that is armed has changed. Whether a breakpoint needs eager nodes."""
        self._asleep = self._sleepers()
        if needs_every_op or self._engine.armed.all is not self._counting:
            self.wants_op = None
        return any(point.needs_eager_nodes and self.is_awake(point) for point in self._engine.armed.all)

    def after_run(self, is_eager: bool) -> None:
        """Call when the number of the next run has changed."""
        points, asleep, before = self._engine.armed.all, self._sleepers(), self.wants_op
        if is_eager:
            for point in points:
                point.end_eager_run()
            awake = [point for point in points if point.needs_eager_nodes and id(point) not in asleep]
            self.wants_op, self._counting = waiting.op_test(awake), points
        elif asleep != self._asleep:
            self.wants_op = None
        if asleep != self._asleep or self.wants_op is not before:
            self._engine.observing_changed()

    def may_stop(self, program: Program, run: int) -> bool:
        """For a compiled run. If not, its hits have been counted."""
        targets = self._engine.armed.targets(program)
        points = {id(point): point for each in targets.values() for point, _ in each}
        for point in (each for each in list(points.values()) if each.condition):
            own = [(node, target) for node, each in targets.items() for target in each if target[0] is point]
            if not waiting.is_ruled_out(point, run, functools.partial(self._outer_value, own)):
                return True
            del points[id(point)]
        if not all(point.hit_condition for point in points.values()):
            return True
        if points and program.hits[0] is not targets:
            program.hits = (targets, waiting.hits_in(program, targets))
        hits: Counter[int] | None = program.hits[1] if points else Counter()
        if hits is None or any(point.stops_within(hits[key]) for key, point in points.items()):
            return True
        self._thread.counted = (run, [(point, hits[key]) for key, point in points.items()])
        for point, count in self._thread.counted[1]:
            point.hits += count
        return False

    def may_stop_on(self, lines: Container[tuple[str, int]]) -> bool:
        """For a compiled call of which only the lines are known, by canonical path, or on its callers."""
        running = {(canonical(f.f_code.co_filename), f.f_lineno) for f in self._engine.user_frames()}
        for point in filter(self.is_awake, self._engine.armed.by_line):
            line = (canonical(point.path), point.line)
            if line in lines or (point.is_node_only and line in running):
                return True
        return False

    def watch_after_all(self, run: int) -> None:
        """Its hits will be counted as they come."""
        (number, counted), self._thread.counted = self._thread.counted, (0, ())
        for point, count in counted if number == run else ():
            point.hits -= count

    def _sleepers(self) -> set[int]:
        # One that has matched nothing yet still has to be told so.
        candidates = (point for point in self._engine.armed.all if point.condition and point.matched)
        watch, coming = self._engine.thread.eager, self._engine.last_run + 1
        runs = {coming, watch.run.number if watch else coming}
        return {id(point) for point in candidates if all(waiting.is_ruled_out(point, run) for run in runs)}

    def _outer_value(self, targets: Sequence[tuple[Node, Target]], name: str) -> object:
        """A name of the loop that runs the graph. Raises KeyError if the graph's code may mean another."""
        frame = self._engine.positions.innermost_user_frame(sys._getframe())
        origins = (each for node, _ in targets for each in (node.origin, node.origin.forward) if each)
        places = (place for origin in origins for place in origin.stack if place.role is Role.USER)
        if frame is None or any(_may_have_own(place, name, frame) for place in places):
            raise KeyError(name)
        return frame.f_locals[name] if name in frame.f_locals else frame.f_globals[name]


def _may_have_own(place: Place, name: str, caller: FrameType) -> bool:
    moment, statement = place.moment, statement_of(place.span)
    if not (moment and moment.invocation and statement):
        return True
    scope = statement.scope
    while scope.parent:
        if name in scope.names:
            return True
        scope = scope.parent
    known = (statement.item_names, moment.invocation.local_names, moment.before, moment.assigned)
    module, is_in_function = moment.invocation.globals, caller.f_locals is not caller.f_globals
    is_callers = module is caller.f_globals and not (is_in_function and name in caller.f_locals)
    return any(name in each for each in known) or (name in module and not is_callers)

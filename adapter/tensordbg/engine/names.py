"""What the script's names mean at a place in graph code."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType

from tensordbg.engine import snapshots
from tensordbg.engine.lineage import Viewpoint, creation_stack
from tensordbg.engine.moments import frame_id
from tensordbg.engine.snapshots import Missing
from tensordbg.engine.sources import Statement, source_of, statement_of
from tensordbg.graph.run import NOT_COMPUTED, Execution
from tensordbg.graph.site import Invocation, Moment, Span, items_in
from tensordbg.store.files import canonical

# How far back a hover looks for a call of the function that it is in.
_MOST_SEARCHED = 20_000


@dataclass(frozen=True, slots=True)
class Names:
    """Values may be symbols; `viewpoint` is the one from which to look those up."""

    viewpoint: Viewpoint | None
    # The user's frames that are running, innermost first.
    live: Sequence[FrameType]
    moment: Moment | None = None
    # Whether to take a name from before or after the statement. None: the newest that has a value.
    after: bool | None = None

    def lookup(self, name: str) -> object:
        """Raises KeyError."""
        if name in (item := self._item()):
            return snapshots.thaw(item[name], self._is_now())
        if self.moment and self.moment.invocation:
            try:
                return self._in_graph_code(name, self.moment, self.moment.invocation)
            except KeyError:
                pass
        # The loop that runs the graph: `step == 3` is a natural condition on a node.
        for frame in self.live[:1]:
            return frame.f_locals[name] if name in frame.f_locals else frame.f_globals[name]
        raise KeyError(name)

    def member(self, path: str) -> object:
        """What `self.hidden` or the like held here. Raises KeyError if it is to be read as it is now."""
        moment = self.moment
        if not (moment and moment.invocation) or re.split(r"\W", path)[0] in self._item():
            raise KeyError(path)
        running, statement = self._running(moment.invocation), statement_of(moment.statement)
        frozen = self._frozen(path, moment, statement, running)
        if running and statement and not _is_positional(path, frozen, statement):
            raise KeyError(path)
        return snapshots.thaw(frozen, self._is_now())

    def locals(self) -> dict[str, object]:
        if not (self.moment and self.moment.invocation):
            return {}
        known = self.moment.before.keys() | self.moment.assigned.keys()
        # Generated code has names of its own.
        own = self.moment.invocation.local_names or known
        return {name: self.lookup(name) for name in sorted(known & own)}

    def at(self, path: str, line: int, editor_column: int) -> "Names":
        """The names as they are at a position in the source, which need not be where we stopped."""
        source = source_of(path)
        column = source.byte_column(line, editor_column)
        statement = source.statement_at(line, column)
        if not statement or not self.viewpoint:
            return self
        replica = self.viewpoint.execution.replica
        for execution, moment in self._moments(self.viewpoint):
            invocation = moment.invocation
            if invocation and replica is not None and _replica(execution, invocation) not in (None, replica):
                continue
            if invocation and _is_same(invocation.scope, statement.scope.span):
                there = nearest_moment(invocation, moment, statement)
                is_store: bool | None = statement.is_store_at(line, column)
                if not there:
                    there, is_store = self._unseen(statement, moment, bool(is_store))
                return Names(self.viewpoint.at(execution), self.live, there, is_store)
        for frame in self.live:
            here = source_of(frame.f_code.co_filename).statement_at(frame.f_lineno)
            if here and _is_same(here.scope.span, statement.scope.span):
                return Names(self.viewpoint, [frame])
        if not statement.scope.parent:
            return self
        # A function that has made no node in this run: our own `x` is not its `x`.
        module = self.moment.invocation.globals if self.moment and self.moment.invocation else {}
        unreached = Invocation(statement.scope.span, module, statement.scope.names, None)
        return Names(self.viewpoint, self.live, Moment(statement.span, unreached))

    def _unseen(self, statement: Statement, now: Moment, is_store: bool) -> tuple[Moment, bool | None]:
        """For a statement with no node in this run: hides each tensor that may be another assignment's."""
        here, line = now.statement, statement.span.line
        is_ahead = line > here.line
        others = [each for each in statement.scope.statements if not each.is_header or each.binds]
        if is_ahead:
            rivals = [each for each in others if here.line < each.span.line < line + is_store]
        elif statement.span.column <= here.column or not is_store:
            rivals = [each for each in others if line + is_store <= each.span.line < here.line]
        else:
            # It is in a block that may not have run.
            rivals = [each for each in others if each is not statement]
        doubtful = {
            name
            for each in rivals
            for name in (each.binds if each.is_header else each.assigns | each.writes_into)
        }
        is_pending = is_ahead and now.invocation is not None and self._running(now.invocation) is not None
        known = {**now.before, **now.assigned}
        hidden = {
            name: Missing(NOT_COMPUTED) if is_pending else Missing()
            for name in doubtful
            if is_pending or snapshots.holds_tensor(known.get(name))
        }
        if is_ahead:
            return Moment(here, now.invocation, now.before | hidden, now.assigned | hidden), None
        return Moment(here, now.invocation, now.before | hidden), False

    def _moments(self, viewpoint: Viewpoint) -> Iterator[tuple[Execution, Moment]]:
        if self.moment:
            yield viewpoint.execution, self.moment
        earlier = (each for each in reversed(viewpoint.run.executions) if each.index <= viewpoint.now)
        for execution in itertools.chain([viewpoint.execution], itertools.islice(earlier, _MOST_SEARCHED)):
            yield from ((execution, place.moment) for place in creation_stack(execution) if place.moment)

    def _item(self) -> dict[str, object]:
        if not (self.viewpoint and self.moment):
            return {}
        items = items_in(creation_stack(self.viewpoint.execution), self.moment.statement)
        return {name: value for item in items for name, value in item.items()}

    def _running(self, invocation: Invocation) -> FrameType | None:
        return next((frame for frame in self.live if frame_id(frame) == invocation.running), None)

    def _enclosing(self, invocation: Invocation) -> Moment | None:
        """Of the function in which this one, or this lambda, is defined."""
        inner, stack = invocation.scope, creation_stack(self.viewpoint.execution) if self.viewpoint else []
        for moment in (place.moment for place in stack if place.moment):
            outer = moment.invocation.scope if moment.invocation else inner
            if outer != inner and outer.file == inner.file and outer.contains(inner.line, inner.column):
                return moment
        return None

    def _in_graph_code(self, name: str, moment: Moment, invocation: Invocation) -> object:
        running, statement = self._running(invocation), statement_of(moment.statement)
        is_live = running is not None and name in running.f_locals
        if statement and name in statement.assigns - statement.item_names:
            # From a lambda or a comprehension, what its statement assigns is the function's.
            outer = self._enclosing(invocation)
            if outer and outer.invocation and outer.statement == moment.statement:
                return self._in_graph_code(name, outer, outer.invocation)
        try:
            frozen = self._frozen(name, moment, statement, running)
        except KeyError:
            if running and is_live:
                return running.f_locals[name]
            if name in invocation.local_names:
                return Missing(NOT_COMPUTED)
            if (outer := self._enclosing(invocation)) and outer.invocation:
                return self._in_graph_code(name, outer, outer.invocation)
            return invocation.globals[name]
        if running and is_live and statement and not _is_positional(name, frozen, statement):
            return running.f_locals[name]
        return snapshots.thaw(frozen, self._is_now())

    def _is_now(self) -> bool:
        """At the latest node, a tensor shows what that node has just written into it."""
        here = self.viewpoint
        if self.after is not None or here is None or here.execution.index != here.run.count - 1:
            return False
        return any(place.moment is self.moment for place in here.execution.node.origin.stack)

    def _frozen(
        self, name: str, moment: Moment, statement: Statement | None, running: FrameType | None
    ) -> object:
        if self.after is False or not statement:
            return moment.before[name]
        if name in moment.assigned:
            value = moment.assigned[name]
            is_ready = self.after or self._is_computed(value)
            return value if is_ready or name not in statement.reads else moment.before.get(name, value)
        is_under_way = running and statement.span.line <= running.f_lineno <= statement.span.end_line
        if is_under_way and name in statement.targets:
            if self.after or name not in statement.reads:
                # What the name holds is left over from an earlier pass through this line.
                return Missing(NOT_COMPUTED)
        elif running and name in statement.assigns:
            raise KeyError(name)
        elif name == statement.single_target and (self.after or name not in statement.reads):
            return Missing()
        return moment.before[name]

    def _is_computed(self, frozen: object) -> bool:
        symbols = snapshots.symbols(frozen)
        return self.viewpoint is not None and all(
            self.viewpoint.tensor(symbol).absence != NOT_COMPUTED for symbol in symbols
        )


def _is_positional(name: str, frozen: object, statement: Statement) -> bool:
    """Whether a running frame's name means what it held at the statement, rather than what it holds now."""
    if frozen is snapshots.UNKEPT:
        return name in statement.loop_names
    return isinstance(frozen, Missing) or snapshots.holds_tensor(frozen) or statement.depends_on(name)


def _replica(execution: Execution, invocation: Invocation) -> int | None:
    """A node that merges the replicas belongs to none, but has the frames of the first."""
    return invocation.replica if execution.replica is None else execution.replica


def _is_same(a: Span, b: Span) -> bool:
    return (a.line, a.column) == (b.line, b.column) and canonical(a.file) == canonical(b.file)


def nearest_moment(invocation: Invocation, now: Moment, statement: Statement) -> Moment | None:
    """The execution of a statement that goes with `now`: the same pass through a Python loop."""
    index = invocation.moments.index(now)
    past, future = invocation.moments[index::-1], invocation.moments[index + 1 :]
    order = future if statement.span.line > now.statement.line else past + future
    return next((each for each in order if _is_same(each.statement, statement.span)), None)


def frame_names(frame: FrameType) -> Mapping[str, object]:
    return {**frame.f_globals, **frame.f_locals}

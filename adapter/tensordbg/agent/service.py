"""What the adapter may ask of the agent. Each public method is one call; arguments and results are JSON."""

import ast
import contextlib
import dataclasses
from collections.abc import Sequence
from types import FrameType

from tensordbg.agent.deferring import Deferred
from tensordbg.agent.host import DebugpyHost, status_of, stop_details
from tensordbg.agent.pydevd_link import Json, Pydevd
from tensordbg.checks.settings import Settings
from tensordbg.engine import inline, presentation, syntax
from tensordbg.engine.breakpoints import Breakpoint, DataBreakpoint, LineBreakpoint, NameBreakpoint
from tensordbg.engine.expressions import Context
from tensordbg.engine.lines import referenced_values
from tensordbg.engine.names import frame_names
from tensordbg.engine.sources import position_of
from tensordbg.engine.stepping import Motion, Step
from tensordbg.engine.stop import Stop
from tensordbg.engine.texts import text_of
from tensordbg.graph.run import Tensor
from tensordbg.graph.site import Span
from tensordbg.jobs import channel
from tensordbg.store.edits import follow
from tensordbg.store.files import canonical, read_text


class Service:
    def __init__(self, host: DebugpyHost, pydevd: Pydevd, checks: list[list[str]]) -> None:
        """The checks are those that the command line switched on, switched off and ignored."""
        self._checks = checks
        self._host = host
        self._engine = host.engine
        self._pydevd = pydevd
        self._variables: list[tuple[str, object]] = []
        self._session = host.console.session

    # On pydevd's reader thread, whether or not the script is stopped.

    def greet(self, can_invalidate: bool) -> Json:
        """Each editor's first call."""
        Deferred.is_on = can_invalidate
        return {"machine": channel.machine(), "rank": self._engine.checks.rank}

    def read_source(self, path: str) -> str:
        return read_text(path)

    def set_line_breakpoints(self, path: str, points: list[Json]) -> list[Json]:
        requested = [
            LineBreakpoint(path=path, line=p["line"], column=p.get("column"), **_common(p)) for p in points
        ]
        statuses = self._replace(canonical(path), requested)
        self._host.gate.mirror_all(path)
        return statuses

    def set_name_breakpoints(self, points: list[Json]) -> list[Json]:
        return self._replace("names", [NameBreakpoint(pattern=p["name"], **_common(p)) for p in points])

    def set_data_breakpoints(self, points: list[Json]) -> list[Json]:
        requested = []
        for point in points:
            label, variable = self._variables[int(point["dataId"])]
            requested.append(DataBreakpoint(label=label, variable=variable, **_common(point)))
        return self._replace("data", requested)

    def stop_on_uncaught(self, is_on: bool) -> None:
        self._host.stops_on_uncaught = is_on

    def set_checks(self, on: list[str], off: list[str], ignored: list[str]) -> None:
        both = (theirs + ours for theirs, ours in zip((on, off, ignored), self._checks, strict=True))
        self._engine.checks.configure(Settings.choose(*both))

    def cancel(self) -> None:
        self._engine.tasks.cancel()

    def original_positions(self, positions: list[tuple[str, int]]) -> list[Json | None]:
        """For each file and line in generated code, where it is in the user's."""
        found: list[Json | None] = []
        for path, line in positions:
            generated = self._engine.positions.generated.get(path)
            original = generated and generated.original(Span(path, line, 0, line, 0))
            found.append(position_of(original[0]) | {"name": original[1].scope.name} if original else None)
        return found

    # On the stopped thread, which the `thread`, `frame` or `reference` argument selects.

    def frames(self, thread: int) -> list[Json]:
        stop = self._engine.thread.stop
        return [
            {"name": frame.name, "isNode": frame.is_node}
            | (position_of(span) if (span := frame.span) else {})
            for frame in (stop.frames() if stop else [])
        ]

    def scopes(self, thread: int, index: int) -> list[Json]:
        groups = presentation.scopes(self._stop, self._stop.frames()[index])
        return [self._pydevd.publish(name, group) for name, group in groups.items()]

    def resume(self, thread: int, motion: Motion) -> Json | None:
        """The new details of the stop if it has only moved; otherwise debugpy is to continue."""
        if not self._engine.resume(motion):
            return None
        self._host.console.panels.leave()
        return stop_details(self._stop)

    def step_into(self, thread: int) -> None:
        if self._session.upcoming:
            self._engine.set_step(Step("into"))
        else:
            self._engine.stop_guard.call(self._engine.step_into, self._pydevd.top_frame())

    def command(self, text: str, thread: int = 0, index: int = 0, frame: int = 0) -> Json | None:
        """None if the text is Python."""
        live = self._pydevd.frame(frame) if frame else None
        with self._pydevd.printing_to_console():
            reply = self._host.console.execute(text, self._context(index, live), live or index)
        return reply and reply | {"thread": self._pydevd.thread_id()}

    def complete(self, text: str, thread: int = 0, index: int = 0, frame: int = 0) -> tuple[int, list[str]]:
        return self._host.console.complete(text)

    def set_output(
        self, name: str, value: str, reference: int = 0, thread: int = 0, index: int = 0, frame: int = 0
    ) -> Json | None:
        """Of a child of `reference`, or else of an expression. None if that is no tensor of a run."""
        if not self._engine.thread.stop:
            return None
        context = self._context(index, None)
        target = (
            self._pydevd.child(reference, name)
            if reference
            else context.values.resolve(context.evaluate(name))
        )
        if not isinstance(target, Tensor):
            return None
        return self._pydevd.publish(name, self._session.inject(target, context.compute(value)))

    def evaluate(self, request: Json, thread: int = 0, index: int = 0, frame: int = 0) -> Json | None:
        """In a node frame or a Python frame. None leaves the expression to debugpy."""
        text, purpose = request["expression"], request.get("context", "")
        live = self._pydevd.frame(frame) if frame else None
        if live and not self._engine.thread.stop and not self._needs_engine(text, live, purpose):
            return None
        context = self.context_at(request, index, frame)
        with self._pydevd.printing_to_console() if purpose == "repl" else contextlib.nullcontext():
            result = self._run(context, text, live) if purpose == "repl" else context.evaluate(text)
        if result is None and purpose == "repl":
            return {"value": "", "variablesReference": 0}
        return self._pydevd.publish(text, result, purpose, request.get("format"))

    def inline_values(
        self, path: str, text: str, first: int, last: int, thread: int = 0, index: int = 0, frame: int = 0
    ) -> list[Json]:
        moved, stop = follow(text_of(path), text), self._engine.thread.stop
        lines = {
            moved.old[line] for line in range(first, min(last, text.count("\n") + 1) + 1) if line in moved.old
        }
        values, shown = self._session.values, inline.Shown()
        if stop:
            shown = inline.results(
                stop.viewpoint.at(stop.cursor if frame else stop.frames()[index].execution), path, lines
            )
        elif canonical((live := self._pydevd.frame(frame)).f_code.co_filename) == canonical(path):
            shown = inline.assigned(live, lines, values.has_elements)
        return [
            {"line": moved.new[line], "text": each}
            for line, each in sorted(inline.texts(shown, values).items())
        ]

    def node_span(self, path: str, text: str, thread: int, index: int) -> Json | None:
        frame = self._stop.frames()[index]
        if not (frame.is_node and frame.place and canonical(frame.place.span.file) == canonical(path)):
            return None
        span = frame.place.span
        shift = follow(text_of(span.file), text).shift(span.line, span.end_line)
        return (
            None
            if shift is None
            else position_of(span) | {"line": span.line + shift, "endLine": span.end_line + shift}
        )

    def identify_variable(
        self, name: str, reference: int = 0, thread: int = 0, index: int = 0, frame: int = 0
    ) -> str | None:
        """An id for a data breakpoint: of a child of `reference`, or else of an expression."""
        if reference:
            value = self._pydevd.child(reference, name)
        else:
            value = self._context(index, self._pydevd.frame(frame) if frame else None).evaluate(name)
        for framework in self._engine.frameworks:
            if (variable := framework.variable(value)) is not None:
                self._variables.append((name, variable))
                return str(len(self._variables) - 1)
        return None

    def context_at(self, request: Json, index: int, frame: int) -> Context:
        """With the names as they are at the request's position in the source, if it has one."""
        context = self._context(index, self._pydevd.frame(frame) if frame else None)
        if request.get("line") and (path := request.get("source", {}).get("path")):
            return dataclasses.replace(
                context, names=context.names.at(path, request["line"], request.get("column", 1))
            )
        return context

    @property
    def _stop(self) -> Stop:
        if stop := self._engine.thread.stop:
            return stop
        raise LookupError("The thread is not stopped at a node.")

    def _replace(self, group: str, requested: Sequence[Breakpoint]) -> list[Json]:
        points = self._engine.armed.replace(group, requested)
        for point in points:
            if point.problem:
                self._engine.say_once(f"The breakpoint {point} cannot stop at nodes. {point.problem}")
        return list(map(status_of, points))

    def _context(self, index: int, live: FrameType | None) -> Context:
        return self._session.context(live or self._stop.frames()[index])

    def _run(self, context: Context, text: str, live: FrameType | None) -> object:
        try:
            syntax.parse(text)
        except SyntaxError:
            assigned = context.execute(text)
            if live:
                self._pydevd.assign(live, assigned)
            else:
                self._session.scratch |= assigned
            return None
        return context.evaluate(text)

    def _needs_engine(self, text: str, frame: FrameType, purpose: str) -> bool:
        """At a Python stop, a watch on a symbolic tensor would add nodes to the script's graph."""
        try:
            code = syntax.parse(text)
        except SyntaxError:
            return False
        values = referenced_values(code.tree, list(ast.walk(code.tree)), frame_names(frame))
        is_symbolic = purpose != "repl" and any(map(self._engine.frameworks.is_symbolic, values))
        return bool(code.tensors or code.words or is_symbolic)


def _common(point: Json) -> Json:
    fields = {"condition": "condition", "hit_condition": "hitCondition", "log_message": "logMessage"}
    return {"id": point["id"]} | {ours: point.get(theirs) or "" for ours, theirs in fields.items()}

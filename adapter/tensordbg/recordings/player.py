"""Plays a recording to the engine, which then stops and steps as if the script were running."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from tensordbg.checks.finding import Finding
from tensordbg.engine.engine import Engine
from tensordbg.engine.health.figures import spread_of
from tensordbg.engine.health.history import MOST_POINTS, Sample
from tensordbg.engine.health.pins import elements_of
from tensordbg.engine.listing import Listings
from tensordbg.engine.stepping import mark_line_ends
from tensordbg.engine.values import NoValue, Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.run import Execution
from tensordbg.recordings.contents import Contents, Entry, Found, StoredTensors
from tensordbg.store.recording_folder import BadRecording


class Player:
    def __init__(self, engine: Engine, contents: Contents) -> None:
        self._engine = engine
        self.contents = contents
        self.entry: Entry | None = None
        self._watch: Watch | None = None
        # The position of the next execution. It is to be a stop, whatever is armed, after a jump.
        self._position, self._has_jumped = 0, False
        self._problems_said = 0
        engine.frameworks.add(StoredTensors())
        engine.health.history, engine.health.pins.are_live = contents.training, False
        targets: list[Entry | Found] = [*contents.findings, *contents.with_values(), *contents.entries]
        for target in targets:
            try:
                return self.go_to(target)
            except BadRecording as problem:
                contents.complain(str(problem))
        raise BadRecording(" ".join(contents.problems[:3]) or f"{contents.path} has no run.")

    def go_to(self, target: Entry | Found) -> None:
        """A run's first node, or a finding's culprit. Takes effect when the stop is left."""
        entry, position = target.culprit if isinstance(target, Found) else (target, None)
        executions = self._enter(entry).run.executions
        nodes = (each.index for each in executions if each.node.source != "argument")
        self._position, self._has_jumped = next(nodes, 0) if position is None else position, True

    def play(self, is_attached: Callable[[], bool]) -> None:
        """At its end the recording stays open, for as long as the front end is there."""
        engine = self._engine
        while (watch := self._watch) and is_attached():
            self._say_problems()
            executions = watch.run.executions
            if self._position >= len(executions):
                self._end_run(watch)
                continue
            execution, is_stop = executions[self._position], self._has_jumped
            self._position, self._has_jumped = self._position + 1, False
            # `run -f` asks for the stop at the run's end.
            is_filtering = engine.orders.pending and engine.orders.pending.filter
            if is_stop or (watch.finding and watch.finding.culprit is execution and not is_filtering):
                watch.stop_regardless(execution)
            else:
                watch.consider(execution)

    def plot(self, name: str) -> None:
        """Adds a pinned tensor's values in the runs that have it."""
        engine, entries = self._engine, self.contents.with_values()
        values = Values(engine.frameworks, None)
        with engine.tasks.running(f"Reading {name}"):
            for entry in entries[:: len(entries) // MOST_POINTS + 1]:
                with contextlib.suppress(BadRecording, NoValue, TypeError):
                    for tensor in [
                        t for each in entry.load().run.executions for t in each.outputs if t.name == name
                    ][-1:]:
                        engine.health.add(
                            Sample(entry.number, curves={name: spread_of(elements_of(tensor, values))})
                        )

    def _end_run(self, watch: Watch) -> None:
        engine, last, step = self._engine, watch.run.executions[-1], self._engine.thread.step
        has_stopped = engine.orders.after_run(watch.run.number, watch)
        # There is no Python to step out to.
        if step and step.motion == "out" and step.start is not last and not has_stopped:
            engine.stop_at(watch, last, ())
        if self._has_jumped:
            return
        if self._advance():
            self._has_jumped |= bool(engine.thread.step and engine.thread.step.motion == "out")
        else:
            engine.host.say("The recording ends here. `runs` lists what it has.")
            engine.stop_at(watch, last, ())

    def _advance(self) -> bool:
        entries, kept = self.contents.entries, set(self.contents.with_values())
        kept |= {each.culprit[0] for each in self.contents.findings}
        assert self.entry
        for entry in filter(kept.__contains__, entries[entries.index(self.entry) + 1 :]):
            try:
                watch = self._enter(entry)
            except BadRecording as problem:
                self.contents.complain(str(problem))
                continue
            self._position = 0
            self._engine.orders.before_run(entry.number, lambda: (watch.run.title, watch.run.details))  # noqa: B023
            return True
        self._say_problems()
        return False

    def _enter(self, entry: Entry) -> Watch:
        engine, (run, program) = self._engine, entry.load()
        loaded, finding = {entry: run}, None

        def execution_at(entry: Entry, position: int) -> Execution:
            loaded[entry] = loaded.get(entry) or entry.load().run
            if not 0 <= position < len(loaded[entry].executions):
                raise BadRecording(f"{self.contents.path} is damaged: a finding names a node that it lacks.")
            return loaded[entry].executions[position]

        for found in (each for each in self.contents.findings if each.culprit[0] is entry):
            culprit, path = execution_at(*found.culprit), list[Execution]()
            with contextlib.suppress(BadRecording):
                path.extend(execution_at(*each) for each in found.path)
            finding = Finding(found.check, culprit, found.summary, found.notes, path)
        for body in program.bodies:
            if any(node.site is None for node in body):
                Listings(Path(self.contents.scratch.name)).add(run.title, body)
                mark_line_ends(body)
            for node in body:
                engine.armed.note_node(node.name, node.op)
        engine.armed.review_names()
        engine.last_run, watch = entry.number, Watch(engine, run, program)
        watch.is_replay, watch.is_trail, watch.finding = True, entry.holds == "path", finding
        self.entry, self._watch = entry, watch
        return watch

    def _say_problems(self) -> None:
        for problem in self.contents.problems[self._problems_said :]:
            self._engine.host.say(problem)
        self._problems_said = len(self.contents.problems)

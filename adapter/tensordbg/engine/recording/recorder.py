"""Decides what goes into the recording, and keeps a failing disk from the script."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensordbg.checks.finding import Finding
from tensordbg.engine.armed import near_names
from tensordbg.engine.health.history import Sample
from tensordbg.engine.recording.archive import Archive
from tensordbg.engine.recording.choice import Choice, Request
from tensordbg.engine.stop import Stop
from tensordbg.engine.values import Values
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Node, Program
from tensordbg.graph.run import Run, Tensor
from tensordbg.store import files
from tensordbg.store.recording_folder import BadRecording, claim

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

# In a script that makes new graphs for ever.
_MOST_GRAPHS = 200


class Recorder:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._guard = engine.guard("recording")
        self._values = Values(engine.frameworks, None)
        self._lock = threading.RLock()
        self._choice = Choice()
        self._archive: Archive | None = None
        # Hooks check these first.
        self.is_on = self.chooses_runs = False
        # Of the run that is under way.
        self.health = ""
        self._compiled_run = self._graphs = self._chosen_runs = 0
        self._started = time.monotonic()

    def start(self, request: Request) -> None:
        self._open(request)
        self._engine.health.set_reader("recording", True)

    def _open(self, request: Request) -> None:
        folder, *choice = request
        self._choice = Choice(*choice)  # type: ignore[arg-type]
        self._archive = Archive(Path(folder), self._choice.budget, self._values)
        self.is_on, self.chooses_runs = True, bool(self._choice.runs)
        self._engine.rearm()

    def take_sample(self, sample: Sample) -> None:
        if self.is_on:
            self._guard.call(self._attempt, lambda archive: archive.folder.note(sample.record()))

    def switch_off(self) -> None:
        self._guard.broken, self.is_on, self.chooses_runs = True, False, False

    def forget(self) -> None:
        """In a forked child, the recording is the parent's."""
        self._lock, self._archive, self.is_on, self.chooses_runs = threading.RLock(), None, False, False
        self._compiled_run = self._graphs = self._chosen_runs = 0

    def wants(self, run: int) -> bool:
        return self.chooses_runs and self._choice.has_run(run)

    def count_run(self, number: int, is_over: bool) -> None:
        """A compiled run is counted as it starts, so its health is known only at the next."""
        health = self.health or ("clean" if self._engine.checks.is_on else "unchecked")
        ended = [self._compiled_run] * bool(self._compiled_run) + [number] * is_over
        self._compiled_run, seconds = 0 if is_over else number, round(time.monotonic() - self._started, 3)
        for run in ended:
            self.health = ""
            record = {"kind": "run", "run": run, "health": health, "time": seconds}
            self._guard.call(self._attempt, lambda archive: archive.folder.note(record))  # noqa: B023

    def take_run(self, watch: Watch) -> None:
        """Call when a watched run is over, while it has its values."""
        if self.wants(watch.run.number) and watch.run.executions:
            self._chosen_runs += 1
            is_chosen = self._choice.has_node if self._choice.nodes else None
            self._write(lambda archive: archive.add_run(watch.run, watch.program, is_chosen))

    def take_graph(self, run: Run, nodes: Sequence[Node] = ()) -> None:
        """A compiled graph's nodes, or else an eager run that has no values."""
        if self.is_on and (nodes or run.executions) and self._graphs < _MOST_GRAPHS:
            self._graphs += 1
            self._write(lambda archive: archive.add_graph(run, Program(run.title, [], list(nodes))))

    def take_finding(self, finding: Finding, watch: Watch) -> None:
        if self.is_on:
            self.health = "finding"
            self._write(lambda archive: archive.add_finding(finding, watch))

    def log(self, label: str, tensor: Tensor, run: int, node: Node) -> None:
        """With no recording under way, this begins one in the state folder."""
        if not (self.is_on or self._guard.broken):
            folder = claim(str(files.prepare(self._engine.state_folder) / "recording"))
            self._open((str(folder), "", [], self._choice.budget >> 20))
            self._engine.host.say(f"Saving tensors to the recording {folder}.")
        self._write(lambda archive: archive.add_logged(label, tensor, run, node))

    def save(self, stop: Stop, wanted: str) -> Path:
        """A recording of its own, with the stop's run as far as that has got."""
        archive, watch = Archive(claim(wanted), 1 << 62, self._values), stop.watch
        try:
            with self._engine.frameworks.inspecting():
                if stop.finding:
                    archive.add_finding(stop.finding, watch)
                else:
                    archive.add_run(watch.run, watch.program, None)
        except OSError as error:
            raise BadRecording(f"Cannot write {archive.folder.path}: {error.strerror}.") from None
        return archive.folder.path

    def close(self) -> None:
        """Call at the script's end. An eager run that is still under way is kept as far as it has got."""
        engine = self._engine
        if not self.is_on:
            return
        if watch := engine.thread.eager:
            self.take_run(watch)
        has_eager_end = not self._compiled_run and bool(watch or self.health)
        self.count_run(engine.last_run + 1, is_over=has_eager_end)
        if self.chooses_runs and not (self._chosen_runs or engine.has_children):
            engine.host.say(f"None of the runs to record came: the script made {engine.last_run}.")
        for each in self._choice.nodes if self._chosen_runs else ():
            if not each.matched:
                hint = "" if each.is_by_op else near_names(each.wanted, engine.armed.node_names)
                engine.host.say(f"No node to record matched {each.pattern!r}.{hint}")
        self.switch_off()

    def _write(self, work: Callable[[Archive], None]) -> None:
        engine = self._engine
        with engine.looking(), engine.frameworks.inspecting():
            engine.host.untraced(self._guard.call, self._attempt, work)

    def _attempt(self, work: Callable[[Archive], None]) -> None:
        archive, say = self._archive, self._engine.say_once
        assert archive
        try:
            with self._lock:
                work(archive)
        except OSError as error:
            say(f"Part of the recording {archive.folder.path} is lost: {error.strerror}. The script goes on.")
        if archive.is_over_budget:
            say(f"Some tensors did not fit the recording's budget of {self._choice.budget >> 20} MiB.")

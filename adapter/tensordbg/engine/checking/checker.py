"""Which checks are on, and what becomes of a finding."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from tensordbg.checks.finding import Finding
from tensordbg.checks.settings import Settings
from tensordbg.engine.checking.by_node import ByNode
from tensordbg.engine.faults import Guard
from tensordbg.engine.sources import own_line, statement_of
from tensordbg.engine.stop import Stop
from tensordbg.engine.texts import line_of, text_of
from tensordbg.engine.watch import Watch
from tensordbg.graph.node import Program
from tensordbg.graph.run import Execution, Run
from tensordbg.graph.site import Span
from tensordbg.store import findings
from tensordbg.store.findings import Mention, Record

if TYPE_CHECKING:
    from tensordbg.engine.engine import Engine

_IGNORE = re.compile(r"#\s*tensordbg:\s*ignore\b")


class Checker:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.guard = Guard("the checks", self._say_fault, engine.board)
        self.settings = Settings.choose(())
        # Whether `nonfinite` is. Hooks check this first.
        self.is_on = False
        self.by_node = ByNode(engine, self)
        self.on_change: list[Callable[[], None]] = []
        # What the findings are filed under.
        self.script = ""
        self.records: list[Record] = []
        # Where harm could have shown unseen.
        self.blind_spots: list[str] = []
        self.has_failed = False
        # Of this process, in a distributed job.
        self.rank: int | None = None
        self._reported: set[object] = set()
        self._ever_on: set[str] = set()
        self._lock = threading.Lock()

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self._ever_on |= settings.on
        self.is_on = "nonfinite" in settings.on and not self.guard.broken
        self.by_node.configure(frozenset() if self.guard.broken else settings.on)
        for listener in self.on_change:
            listener()
        self._engine.rearm()

    def forget(self) -> None:
        """In a forked child, what has been found is the parent's."""
        self.records, self.blind_spots, self._reported, self._lock = [], [], set(), threading.Lock()

    def switch_off(self) -> None:
        self.guard.broken, self.script = True, ""
        self.configure(self.settings)

    def cannot_watch(self, what: str) -> None:
        if what not in self.blind_spots:
            self.blind_spots.append(what)
            self._engine.host.say(what)

    def admits(self, finding: Finding) -> bool:
        """Whether the user has not silenced it."""
        node = finding.culprit.node
        if finding.check not in self.settings.on or self.settings.ignores(node.name, node.op):
            return False
        statement = node.site and statement_of(node.site.span)
        spans = [node.site.span] if node.site else []
        spans += [statement.span] if statement and not statement.is_header else []
        lines = (line_of(span.file, n) for span in spans for n in range(span.line, span.end_line + 1))
        return not any(map(_IGNORE.search, lines))

    def report(self, finding: Finding, under_way: Watch | None = None) -> None:
        """Stops, unless the culprit has stopped before. It is the latest node of a run that is under way."""
        engine, origin = self._engine, finding.culprit.node.origin
        culprit: object = (finding.check, origin.site.span if origin.site else origin.key, origin.pass_)
        if finding.is_in_data:
            # The same data comes by again, to other nodes.
            culprit = (finding.check, origin.site and origin.site.span.file, "data")
        with self._lock:
            if culprit in self._reported or not self.admits(finding):
                return
            self._reported.add(culprit)
        if self.rank is not None:
            finding = replace(finding, summary=f"on rank {self.rank}, {finding.summary}")
        watch = under_way or self.watch_of(finding)
        self.note(finding, watch)
        if (order := engine.orders.pending) and order.filter:
            # The user has asked for the stop that comes at this run's end.
            return engine.host.say(f"{finding.check} at {origin.key[1]}: {finding.message}")
        head, live = watch.run.executions[-1], engine.user_frames()
        return engine.pause(Stop(watch, head, finding.culprit, live, finding=finding, is_over=not under_way))

    def note(self, finding: Finding, watch: Watch) -> None:
        self._engine.recorder.take_finding(finding, watch)
        node, run = finding.culprit.node, watch.run.number
        path = [_mention(each) for each in finding.path]
        self.records.append(
            Record(
                finding.check,
                node.op,
                node.origin.pass_,
                run,
                finding.message,
                _mention(finding.culprit),
                path,
            )
        )
        self._store(replaced={finding.check})

    def finish(self) -> None:
        """A launch that has run to its end replaces what its checks found before."""
        if not (self.blind_spots or self.has_failed):
            self._store(replaced=self._ever_on)

    def watch_of(self, finding: Finding) -> Watch:
        """The culprit's replay, or else the few eager nodes that were recorded."""
        culprit = finding.culprit
        run = culprit.run or Run(culprit.node.run_number or self._engine.last_run + 1, "eager code")
        eager = [each for each in (culprit.forward, culprit, *finding.path) if each and not each.run]
        for index, execution in enumerate([] if culprit.run else dict.fromkeys(eager)):
            execution.index, run.latest[execution.node.key] = index, execution
            run.executions.append(execution)
        nodes = list(dict.fromkeys(each.node for each in run.executions))
        watch = Watch(self._engine, run, Program(run.title, [nodes]))
        watch.is_trail = not culprit.run
        return watch

    def _store(self, replaced: set[str]) -> None:
        files = {each.culprit.span.file for each in self.records if each.culprit.span}
        texts = {file: text_of(file) for file in files - self._engine.positions.outdated}
        try:
            if self.script:
                findings.store(self._engine.state_folder, self.script, self.records, texts, replaced)
        except OSError as error:
            self._engine.say_once(
                f"Findings will not show on their lines, since they cannot be stored: {error}"
            )

    def _say_fault(self, text: str) -> None:
        self.cannot_watch(text)
        self.configure(self.settings)


def _mention(execution: Execution) -> Mention:
    span: Span | None = execution.node.site.span if execution.node.site else None
    return Mention(execution.node.name, span, own_line(span) if span else 0)

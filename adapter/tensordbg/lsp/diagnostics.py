"""Each finding on its line, for as long as that line is the one that ran."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lsprotocol import types

from tensordbg.lsp.catalog import Catalog
from tensordbg.lsp.disk import Stamp, fits, stamp_of
from tensordbg.store import findings
from tensordbg.store.edits import follow
from tensordbg.store.files import STATE_FOLDER
from tensordbg.store.findings import Record
from tensordbg.store.index_format import MOST_BYTES


class Diagnostics:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._loaded: dict[Path, tuple[Stamp, list[tuple[Record, str]]]] = {}
        self._published: dict[str, list[types.Diagnostic]] = {}
        # By file and line, what a hint says of a finding there.
        self.marks: dict[str, dict[int, str]] = {}

    def changes(self) -> Iterator[types.PublishDiagnosticsParams]:
        before, self._published, self.marks = self._published, {}, {}
        for root, record, text in self._stored():
            # A damaged record can hold anything.
            with contextlib.suppress(TypeError, ValueError, AttributeError):
                self._add(root, record, text)
        for uri in before.keys() | self._published.keys():
            if before.get(uri) != self._published.get(uri):
                yield types.PublishDiagnosticsParams(uri, self._published.get(uri, []))

    def _stored(self) -> Iterator[tuple[Path, Record, str]]:
        before, self._loaded = self._loaded, {}
        for root in self._catalog.roots:
            for path in findings.paths(root / STATE_FOLDER):
                stamp, known = stamp_of(path), before.get(path)
                if fits(stamp, MOST_BYTES):
                    self._loaded[path] = (
                        known if known and known[0] == stamp else (stamp, findings.load(path))
                    )
                    yield from ((root, *each) for each in self._loaded[path][1])

    def _add(self, root: Path, record: Record, old_text: str) -> None:
        span = record.culprit.span
        if span is None or not self._catalog.bears_on_editor(root, [span.file]):
            return
        uri, text = self._catalog.text_of(span.file)
        shift = follow(old_text, text).shift(span.line, span.end_line) if text else None
        if shift is None:
            return
        lines = old_text.split("\n")
        start, end = (
            types.Position(
                line + shift - 1,
                self._catalog.width(lines[line - 1].encode()[:column].decode(errors="ignore")),
            )
            for line, column in ((span.line, span.column), (span.end_line, span.end_column))
        )
        message = f"{record.message} ({record.culprit.node}, run {record.run})"
        severity = types.DiagnosticSeverity.Error
        diagnostic = types.Diagnostic(
            types.Range(start, end), message, severity, record.check, source="tensordbg"
        )
        if diagnostic not in self._published.setdefault(uri, []):
            self._published[uri].append(diagnostic)
        if record.check.startswith("nonfinite"):
            what = "NaN or Inf" + " gradient" * (record.pass_ == "backward")
            self.marks.setdefault(uri, {})[record.culprit.line + shift] = f"⚠ {what} in run {record.run}"

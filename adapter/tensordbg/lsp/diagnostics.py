"""Each finding on its line, for as long as that line is the one that ran."""

from collections.abc import Iterator
from pathlib import Path

from lsprotocol import types
from pygls import uris

from tensordbg.lsp.catalog import Catalog, Stamp, stamp_of
from tensordbg.store import findings
from tensordbg.store.edits import follow
from tensordbg.store.files import STATE_FOLDER, read_text
from tensordbg.store.findings import Record


class Diagnostics:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._loaded: dict[Path, tuple[Stamp, list[tuple[Record, str]]]] = {}
        self._published: dict[str, list[types.Diagnostic]] = {}
        # By file and line, what a hint says of a finding there.
        self.marks: dict[str, dict[int, str]] = {}

    def changes(self) -> Iterator[types.PublishDiagnosticsParams]:
        before, self._published, self.marks = self._published, {}, {}
        for record, text in self._stored():
            uri, diagnostic = self._place(record, text)
            if diagnostic and diagnostic not in self._published.setdefault(uri, []):
                self._published[uri].append(diagnostic)
            if diagnostic and record.check.startswith("nonfinite") and (span := record.culprit.span):
                line = diagnostic.range.start.line + 1 + record.culprit.line - span.line
                what = "NaN or Inf" + " gradient" * (record.pass_ == "backward")
                self.marks.setdefault(uri, {})[line] = f"⚠ {what} in run {record.run}"
        for uri in before.keys() | self._published.keys():
            if before.get(uri) != self._published.get(uri):
                yield types.PublishDiagnosticsParams(uri, self._published.get(uri, []))

    def _stored(self) -> Iterator[tuple[Record, str]]:
        before, self._loaded = self._loaded, {}
        for path in (path for root in self._catalog.roots for path in findings.paths(root / STATE_FOLDER)):
            stamp, known = stamp_of(path), before.get(path)
            self._loaded[path] = known if known and known[0] == stamp else (stamp, findings.load(path))
            yield from self._loaded[path][1]

    def _place(self, record: Record, old_text: str) -> tuple[str, types.Diagnostic | None]:
        span = record.culprit.span
        if span is None:
            return "", None
        uri, text = self._catalog.opened(span.file) or (
            uris.from_fs_path(span.file) or "",
            read_text(span.file),
        )
        shift = follow(old_text, text).shift(span.line, span.end_line)
        if shift is None:
            return uri, None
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
        return uri, types.Diagnostic(
            types.Range(start, end), message, severity, record.check, source="tensordbg"
        )

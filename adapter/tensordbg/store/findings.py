"""Each script's latest findings, with the text of the files that they are in."""

import contextlib
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tensordbg.graph.site import Span
from tensordbg.store import files

_FOLDER, _VERSION = "findings", 1


@dataclass(frozen=True, slots=True)
class Mention:
    node: str
    span: Span | None
    # Of its operator, in an expression that spans lines.
    line: int


@dataclass(frozen=True, slots=True)
class Record:
    check: str
    op: str
    pass_: str
    run: int
    message: str
    culprit: Mention
    # From the node after the culprit to the harm.
    path: Sequence[Mention]


def store(
    state_folder: Path,
    script: str,
    records: Sequence[Record],
    texts: Mapping[str, str],
    replaced: Collection[str],
) -> None:
    """An earlier launch's findings stay, unless they are of the checks that are replaced."""
    path = state_folder / _FOLDER / f"{hashlib.sha256(ascii(script).encode()).hexdigest()[:16]}.json"
    gone = {*replaced, *(each.check for each in records)}
    kept = [(each, text) for each, text in load(path) if each.check not in gone]
    kept += [
        (each, texts[span.file]) for each in records if (span := each.culprit.span) and span.file in texts
    ]
    if not kept:
        return path.unlink() if path.exists() else None
    files.prepare(state_folder, _FOLDER)
    with files.replacing(path) as file:
        listed = [{"finding": asdict(each), "text": text} for each, text in kept]
        file.write(json.dumps({"version": _VERSION, "findings": listed}).encode())
    return None


def paths(state_folder: Path) -> list[Path]:
    return sorted((state_folder / _FOLDER).glob("*.json"))


def load(path: Path) -> list[tuple[Record, str]]:
    """Each with the text of its file. A file that cannot be read has none: the next launch replaces it."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["version"] == _VERSION:
            return [(record_from(each["finding"]), str(each["text"])) for each in stored["findings"]]
    return []


def record_from(fields: dict[str, Any]) -> Record:
    def mention(each: dict[str, Any]) -> Mention:
        return Mention(each["node"], each["span"] and Span(**each["span"]), each["line"])

    read: dict[str, Any] = {"culprit": mention(fields["culprit"]), "path": list(map(mention, fields["path"]))}
    return Record(**fields | read)

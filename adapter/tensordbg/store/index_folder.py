"""Where each graph of the index goes, and when it is dropped.

A file is replaced whole, and only by the same graph of the same command line. So launches need no lock,
and one that is cut short leaves in place what it did not reach.
"""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

from tensordbg.store import files
from tensordbg.store.index_format import GRAPH_SUFFIX, VALUES_SUFFIX, GraphFile, Unreadable

# Of each script. A launch whose graphs have all been replaced does not count.
LAUNCHES_KEPT = 8
_FOLDER = "index"


def graph_path(state_folder: Path, script: str, arguments: Sequence[str], title: str) -> Path:
    folder = files.prepare(state_folder, _FOLDER, _digest(script))
    return folder / f"{_digest(*arguments, title)}{GRAPH_SUFFIX}"


def graph_paths(state_folder: Path) -> list[Path]:
    return sorted((state_folder / _FOLDER).glob(f"*/*{GRAPH_SUFFIX}"))


def prune(script_folder: Path) -> None:
    """Removes the graphs of a script's oldest launches, and those that cannot be read."""
    launches = {}
    for path in script_folder.glob(f"*{GRAPH_SUFFIX}"):
        launches[path] = 0.0
        with contextlib.suppress(Unreadable):
            launches[path] = GraphFile(path).header.launch
    kept = sorted(set(launches.values()) - {0.0})[-LAUNCHES_KEPT:]
    for path in (path for path, launch in launches.items() if launch not in kept):
        remove(path)


def remove(graph: Path) -> None:
    graph.unlink(missing_ok=True)
    graph.with_suffix(VALUES_SUFFIX).unlink(missing_ok=True)


def _digest(*texts: str) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]

"""A graph that has no source gets a listing of its nodes, as a file that takes breakpoints."""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tensordbg.graph.node import Node
from tensordbg.graph.site import Place, Role, Span
from tensordbg.store import files

SUFFIX = ".tensordbg-graph"
_LONGEST_ATTRIBUTE = 60


class Listings:
    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder

    def add(self, title: str, nodes: Sequence[Node]) -> None:
        """Gives each node that has no site its line in a new listing."""
        nodes = [node for node in nodes if node.site is None]
        if not nodes:
            return
        header = [f"# {_printable(title)}: {len(nodes)} nodes that have no Python source.", ""]
        lines = [_line(node) for node in nodes]
        path = self._write(title, "\n".join([*header, *lines, ""]))
        for number, (node, line) in enumerate(zip(nodes, lines, strict=True), len(header) + 1):
            span = Span(path, number, 0, number, len(line.encode()))
            node.origin.stack = (Place(span, title, Role.LISTING), *node.origin.stack)

    def _write(self, title: str, text: str) -> str:
        # Named by its content, so that breakpoints in it still hold the next time.
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        name = f"{re.sub(r'[^A-Za-z0-9_]+', '_', title)[:60]}-{digest}{SUFFIX}"
        try:
            return self._write_in(self._folder, name, text)
        except OSError:
            self._folder = Path(tempfile.mkdtemp(prefix="tensordbg-"))
            return self._write_in(self._folder, name, text)

    @staticmethod
    def _write_in(folder: Path, name: str, text: str) -> str:
        path = files.prepare(folder, "graphs") / name
        path.write_text(text, encoding="utf-8")
        return str(path)


def _line(node: Node) -> str:
    attributes = (f"{name}={value}" for name, value in node.attributes().items() if _is_telling(name))
    arguments = [*node.input_names, *(a for a in attributes if len(a) <= _LONGEST_ATTRIBUTE)]
    result = " -> " + ", ".join(map(str, node.outputs)) if node.outputs else ""
    return _printable(f"{node.name} = {node.op}({', '.join(arguments)}){result}")


def _is_telling(attribute: str) -> bool:
    """By convention, capitalised attributes only repeat the types and counts of the inputs."""
    return attribute[:1].islower() and attribute != "dtype"


def _printable(text: str) -> str:
    return text if text.isprintable() else text.encode("unicode_escape").decode()

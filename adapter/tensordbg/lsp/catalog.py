"""All the graphs of all the indexes that bear on the editor's files."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

from lsprotocol import types
from pygls import uris

from tensordbg.lsp import disk
from tensordbg.lsp.disk import Stamp, stamp_of
from tensordbg.lsp.documents import Document
from tensordbg.lsp.graphs import Graph, Node
from tensordbg.store import index_folder
from tensordbg.store.files import STATE_FOLDER, canonical
from tensordbg.store.index_format import VALUES_SUFFIX, Unreadable


class Catalog:
    def __init__(self) -> None:
        self.width: Callable[[str], int] = len
        self.graphs: list[Graph] = []
        # The folders that may have a state folder.
        self.roots: set[Path] = set()
        self._folders: set[Path] = set()
        self._loaded: dict[Path, tuple[Stamp, Stamp, Graph | None]] = {}
        # The rest are by canonical path.
        self._by_file: dict[str, list[tuple[Graph, int]]] = {}
        self._open: dict[str, tuple[str, str]] = {}
        self._documents: dict[str, tuple[object, Document]] = {}
        # What `graphs` was chosen from, and by.
        self._basis: object = None

    def scan(self, folders: Iterable[str]) -> bool:
        """Looks in the workspace's folders and above each open file. Whether anything has changed."""
        self._folders = {Path(canonical(folder)) for folder in folders}
        above = {parent for path in self._open for parent in Path(path).parents}
        # The user has not chosen those, and anyone can make a folder in /tmp.
        self.roots = self._folders | {root for root in above if disk.is_own_folder(root / STATE_FOLDER)}
        before = self._loaded
        self._load()
        if self._loaded == before and self._basis == (self._folders, self._open.keys()):
            return False
        self._basis = (self._folders, set(self._open))
        found = (graph for _, _, graph in self._loaded.values() if graph)
        relevant = (graph for graph in found if self.bears_on_editor(graph.root, graph.files))
        graphs = sorted(relevant, key=lambda graph: (-graph.header.launch, graph.id))
        if self._loaded == before and graphs == self.graphs:
            return False
        self.graphs, self._by_file, self._documents = graphs, {}, {}
        for graph in self.graphs:
            for path_there, file in graph.files.items():
                self._by_file.setdefault(path_there, []).append((graph, file))
        return True

    def bears_on_editor(self, root: Path, paths: Iterable[str]) -> bool:
        """A state folder above the workspace, as in the home folder, also knows of other projects."""
        return self._is_in_workspace(root) or any(
            path in self._open or self._is_in_workspace(Path(path)) for path in map(canonical, paths)
        )

    def _is_in_workspace(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._folders))

    def _load(self) -> None:
        before, self._loaded = self._loaded, {}
        for root in self.roots:
            for path in index_folder.graph_paths(root / STATE_FOLDER):
                stamp, values_stamp = stamp_of(path), stamp_of(path.with_suffix(VALUES_SUFFIX))
                old_stamp, old_values_stamp, graph = before.get(path, (None, None, None))
                if stamp != old_stamp:
                    graph = None
                    with contextlib.suppress(Unreadable):
                        graph = Graph(path, root)
                elif graph and values_stamp != old_values_stamp:
                    graph.forget_values()
                self._loaded[path] = (stamp, values_stamp, graph)

    def set_text(self, uri: str, text: str | None) -> None:
        """None when the editor closes it."""
        if path := disk.path_of(uri):
            self._open.pop(canonical(path), None)
            if text is not None:
                self._open[canonical(path)] = (uri, text if len(text) <= disk.LONGEST_TEXT else "")

    def text_of(self, path: str) -> tuple[str, str]:
        """Its URI and its text: in the editor, or else on disk."""
        return self._open.get(canonical(path)) or (uris.from_fs_path(path) or "", disk.source(path))

    def files(self) -> list[tuple[str, bool]]:
        """Each path, and whether it is the user's."""
        return [
            (graphs[0][0].paths[graphs[0][1]], any(graph.header.are_users[file] for graph, file in graphs))
            for graphs in self._by_file.values()
        ]

    def at(self, uri: str) -> Document:
        return self.document(disk.path_of(uri) or "")

    def document(self, path: str) -> Document:
        key = canonical(path)
        graphs, opened = self._by_file.get(key, []), self._open.get(key)
        version = opened or stamp_of(Path(path))
        if key not in self._documents or self._documents[key][0] != version:
            uri, text = self.text_of(path) if graphs else ("", "")
            self._documents[key] = (version, Document(uri, text, graphs, self.width))
        return self._documents[key][1]

    def locate(self, node: Node) -> types.Location | None:
        """Its site, unless that has been edited or a later launch has run it."""
        if (site := node.site) is None:
            return None
        document = self.document(node.graph.paths[site.file])
        found = document.range_of(node.graph, site)
        return (
            types.Location(document.uri, found) if found and document.is_current(node.graph, site) else None
        )

    def node(self, graph_id: str, number: int) -> Node | None:
        """None once a new launch has replaced the graph."""
        graph = next((graph for graph in self.graphs if graph.id == graph_id), None)
        return Node(graph, number) if graph and 0 <= number < len(graph.columns.name) else None

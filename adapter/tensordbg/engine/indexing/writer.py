"""Takes the tables to disk, on a thread of its own."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tensordbg.engine.faults import Guard
from tensordbg.engine.indexing.table import Table
from tensordbg.engine.ports import Host
from tensordbg.engine.positions import Positions
from tensordbg.engine.texts import text_of
from tensordbg.store import index_folder, index_format

# Lets a burst of changes become one write, and keeps out of the way while the editor asks about a stop.
_PAUSE = 0.2


@dataclass(frozen=True, slots=True)
class Launch:
    """The command that is being debugged."""

    script: str
    arguments: Sequence[str] = ()
    time: float = field(default_factory=time.time)


class Writer:
    def __init__(
        self,
        host: Host,
        positions: Positions,
        guard: Guard,
        state_folder: Path,
        launch: Launch,
        chore: Callable[[], bool],
    ) -> None:
        """The chore does a little work for the tables, and says whether there is more."""
        self._host = host
        self._positions = positions
        self._guard = guard
        self._state_folder = state_folder
        self._launch = launch
        self._chore = chore
        self.tables: dict[str, Table] = {}
        self.start_anew("")

    def start_anew(self, name: str) -> None:
        """A forked child has a name, which gives it files of its own."""
        self._launch = replace(self._launch, arguments=[*self._launch.arguments, *filter(None, [name])])
        self._wanted = threading.Event()
        self._writing = threading.Lock()
        self._has_started = self._has_pruned = False
        # Held while a table is changed or read.
        self.lock = threading.RLock()

    def wake(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._host.spawn(self._serve)
        self._wanted.set()

    def write(self) -> None:
        try:
            with self._writing:
                for title, table in list(self.tables.items()):
                    self._write(title, table)
        except OSError as error:
            self._guard.broken = True
            self._host.say(
                f"Lines will not show this run's nodes, since the index cannot be written: {error}"
            )

    def _serve(self) -> None:
        while self._wanted.wait():
            time.sleep(_PAUSE)
            self._wanted.clear()
            self._guard.call(self.write)
            if self._guard.call(self._chore):
                while self._guard.call(self._chore):
                    pass
                self._wanted.set()

    def _write(self, title: str, table: Table) -> None:
        with self.lock:
            columns = table.columns() if table.has_new_nodes else None
            values = (
                index_format.Kept(dict(table.values), dict(table.times)) if table.has_new_values else None
            )
            files = {path: is_users for path, (_, is_users) in table.files.items()}
            table.has_new_nodes = table.has_new_values = False
            is_complete = table.is_complete
        if not (files and (columns or values)):
            return
        launch = self._launch
        script = self._relative(launch.script)
        final = index_folder.graph_path(self._state_folder, script, launch.arguments, title)
        draft = final.with_stem(f"{final.stem}-begun")
        path = final if is_complete else draft
        if columns:
            header = index_format.Header(
                script, launch.time, list(map(self._relative, files)), [*files.values()], table.is_eager
            )
            sources = ["" if each in self._positions.outdated else text_of(each) for each in files]
            index_format.write_graph(path, header, columns, sources)
        if values:
            index_format.write_values(path, launch.time, values)
        if is_complete:
            index_folder.remove(draft)
        if not self._has_pruned:
            self._has_pruned = True
            index_folder.prune(path.parent)

    def _relative(self, path: str) -> str:
        """So that the project can be moved."""
        root, real = (Path(os.path.realpath(each)) for each in (self._state_folder.parent, path))
        return (
            real.relative_to(root).as_posix() if os.path.isabs(path) and real.is_relative_to(root) else path
        )

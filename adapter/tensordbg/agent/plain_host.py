"""What the hosts without debugpy share. Python never stops at a line here, so much has nothing to do."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import tensordbg
from tensordbg.engine.breakpoints import Breakpoint

T = TypeVar("T")
_OWN_FOLDER = os.path.join(os.path.dirname(tensordbg.__file__), "")


class PlainHost:
    has_stops = True

    def rank_is(self, rank: int) -> None:
        pass

    def pause_at_next_line(self) -> None:
        pass

    def breakpoint_changed(self, point: Breakpoint) -> None:
        pass

    def line_is_graph_code(self) -> None:
        pass

    def run_is_starting(self) -> None:
        pass

    def code_was_generated(self, path: str) -> None:
        pass

    def is_user_file(self, path: str) -> bool:
        return not {"site-packages", "dist-packages"} & set(Path(path).parts)

    def is_project_file(self, path: str) -> bool:
        """Asked only to tell a Python function's name from a node's, and here each name is a node's."""
        return False

    def is_own_file(self, path: str) -> bool:
        return path.startswith(_OWN_FOLDER)

    def untraced(self, work: Callable[..., T], *args: object) -> T:
        return work(*args)

    def spawn(self, work: Callable[[], None]) -> None:
        threading.Thread(target=work, name="tensordbg", daemon=True).start()

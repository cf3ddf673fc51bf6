"""What each thread is running, posted where the adapter can read it while gdb holds the whole process."""

import contextlib
import ctypes
import json
import threading
from collections.abc import Iterator

from tensordbg.engine.sources import position_of
from tensordbg.graph.node import Node

SIZE = 1 << 18
# The debugger's own work, in which no native breakpoint stops.
OWN = "own"


def notice(node: Node, name: str, run: int) -> dict[str, object]:
    site = position_of(node.site.span) if node.site else None
    return {"name": name, "op": node.op, "pass": node.origin.pass_, "run": run, "site": site}


class Board:
    def __init__(self) -> None:
        self.is_on = False
        # A native breakpoint can be hit, and its stack is to show the node.
        self.shows_nodes = False
        # By the system's id of each thread, innermost last.
        self._posts: dict[int, list[object]] = {}
        self._text: ctypes.Array[ctypes.c_char] | None = None
        self._writing = threading.RLock()

    def open(self) -> int:
        """The address of its text, which is JSON and ends with a zero."""
        self._text = self._text or ctypes.create_string_buffer(SIZE)
        self.is_on = True
        self._write()
        return ctypes.addressof(self._text)

    @contextlib.contextmanager
    def posting(self, post: object) -> Iterator[None]:
        thread = threading.get_native_id()
        posts = self._posts.setdefault(thread, [])
        posts.append(post)
        try:
            self._write()
            yield
        finally:
            posts.pop()
            if not posts:
                self._posts.pop(thread, None)
            self._write()

    def replace(self, thread: int, post: object) -> None:
        """The latest of a thread that waits for another."""
        self._posts[thread][-1] = post
        self._write()

    def has_node(self) -> bool:
        """Whether this thread is within one."""
        return any(isinstance(each, dict) for each in self._posts.get(threading.get_native_id(), []))

    def _write(self) -> None:
        if self.is_on and self._text:
            with self._writing:
                latest = {thread: post for thread, posts in self._posts.copy().items() for post in posts[-1:]}
                self._text.value = json.dumps(latest).encode()[: SIZE - 1]

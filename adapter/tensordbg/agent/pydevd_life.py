"""Starting pydevd in this process, and the editors that come to it and go."""

import contextlib
import functools
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydevd
from _pydev_bundle import pydev_monkey
from _pydevd_bundle import pydevd_vm_type
from _pydevd_bundle.pydevd_api import PyDevdAPI
from _pydevd_bundle.pydevd_comm import WriterThread
from _pydevd_bundle.pydevd_constants import NULL

FOLDER = str(Path(pydevd.__file__).parents[2])
_POLLING_SECONDS = 0.01


def spawn(work: Callable[[], None]) -> None:
    """On a thread that pydevd neither shows nor stops."""
    thread = threading.Thread(target=work, name="tensordbg", daemon=True)
    vars(thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
    thread.start()


def start_tracing() -> None:
    """Where debugpy has not. Unlike `debugpy.listen`, this opens no port."""
    db = pydevd.PyDB()
    pydevd_vm_type.setup_type()
    PyDevdAPI().set_dont_trace_start_end_patterns(db, (FOLDER,), ())
    _run(db)
    db.patch_threads()
    db.enable_tracing()


class Editors:
    def __init__(self, is_coming: bool) -> None:
        self._db = db = pydevd.get_global_debugger()
        # From `initialize` until it disconnects.
        self.is_connected = is_coming
        self.on_leave: list[Callable[[], None]] = []
        self._line = threading.Lock()
        initialize, disconnect = db.on_initialize, db.on_disconnect

        def on_initialize() -> None:
            self.is_connected = True
            initialize()
            self._watch_own_port()

        def on_disconnect() -> None:
            self.is_connected = False
            disconnect()
            db.function_breakpoint_name_to_breakpoint = {}
            for listener in self.on_leave:
                listener()

        db.on_initialize, db.on_disconnect = on_initialize, on_disconnect
        _forget_ended_threads()
        self._watch_own_port()
        if is_coming:
            # Otherwise each reply waits 40 ms for the acknowledgement of its header.
            db.writer.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def is_ready(self) -> bool:
        """One has set its breakpoints, and can take a stop."""
        return bool(self._db.is_attached() and not self._db.pydb_disposed)

    def wait(self, is_expected: Callable[[], bool] = bool) -> bool:
        """For one that is connecting or expected. Whether one is ready."""
        while not (self.is_ready() or self._db.pydb_disposed) and (self.is_connected or is_expected()):
            time.sleep(_POLLING_SECONDS)
        return self.is_ready()

    def serve(self, connection: socket.socket) -> None:
        """Until that ends."""
        db = self._db
        with self._line, connection:
            db.initialize_network(connection, terminate_on_socket_close=False)
            self._see_off(db.reader)
            db.writer.do_kill_pydev_thread()
            _write_to_nobody(db)

    def leave_to_parent(self) -> None:
        """In a forked child. Its copy of pydevd has no threads, so a stop there would never end."""
        self._db.pydb_disposed, self.is_connected, self._line = True, False, threading.Lock()
        with contextlib.suppress(OSError, TypeError):
            os.close(self._db.writer.sock.detach())

    def start_anew(self) -> None:
        """After `leave_to_parent`. It stays the same object, which tracers and our hooks hold."""
        self._db.__init__()
        _run(self._db)

    def _watch_own_port(self) -> None:
        """With `in_process_debug_adapter`, no adapter is there to say that the editor has died."""
        if self._db._waiting_for_connection_thread:
            spawn(functools.partial(self._see_off, self._db.reader))

    def _see_off(self, reader: threading.Thread) -> None:
        """The end of a connection is as good as a `disconnect`."""
        reader.join()
        with self._db._main_lock:
            if self.is_connected and reader is self._db.reader:
                self._db.enable_output_redirection(False, False)
                PyDevdAPI().request_disconnect(self._db, resume_threads=True)


def _forget_ended_threads() -> None:
    """A finalizer at a thread's very end can leave a record of it in `threading`, which nothing removes.

    From Python 3.12, pydevd would take the next thread of the same identity for that one.
    """
    starter, active = pydev_monkey._NewThreadStartupWithTrace, vars(threading)["_active"]
    prepare = starter.__init__

    def forget_and_prepare(*args: Any) -> None:
        for identity, thread in list(active.items()):
            if isinstance(thread, threading._DummyThread) and identity not in sys._current_frames():
                active.pop(identity, None)
        prepare(*args)

    starter.__init__ = forget_and_prepare


def _run(db: Any) -> None:
    # The thread that forked may have been a daemon.
    vars(threading.current_thread())["__pydevd_main_thread"] = True
    PyDevdAPI().set_use_libraries_filter(db, True)
    _write_to_nobody(db)
    db.ready_to_run = True
    db.start_auxiliary_daemon_threads()


def _write_to_nobody(db: Any) -> None:
    db.writer = WriterThread(NULL, db, terminate_on_socket_close=False)
    if not db.pydb_disposed:
        db.writer.start()

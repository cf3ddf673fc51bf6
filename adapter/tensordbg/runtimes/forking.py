"""Runs the script's own code in a copy of its process, where nothing that it changes in memory lasts."""

import _thread
import contextlib
import os
import pickle
import random
import signal
import stat
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import Pipe
from typing import Any, NoReturn

from tensordbg.engine.ports import NoPreview
from tensordbg.engine.triggers import describe_error

_POLLING_SECONDS = 0.05


def read_apart(produce: Callable[[], Iterable[object]]) -> tuple[list[object], str]:
    """What it yields, and the error that ended it."""
    if sys.platform == "win32":
        raise NoPreview(
            "Reading it without side effects takes a fork of the process, which Windows does not have."
        )
    # debugpy may have replaced `os.fork` with one that attaches to the child.
    import posix

    receiving, sending = Pipe(duplex=False)
    state, items = random.getstate(), list[object]()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = posix.fork()
    if not child:
        _serve(produce, sending, state)
    sending.close()
    try:
        while True:
            if receiving.poll(_POLLING_SECONDS):
                is_item, content = pickle.loads(receiving.recv_bytes())
                if not is_item:
                    return items, content
                items.append(content)
    except EOFError:
        return items, "The process that read it has crashed."
    finally:
        receiving.close()
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(OSError):
                kill(child, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)


def _serve(produce: Callable[[], Iterable[object]], sending: Any, random_state: Any) -> NoReturn:
    ending = ""
    try:
        # So that its own children can be ended with it.
        os.setpgid(0, 0)
        _thread.start_new_thread(_end_with, (os.getppid(),))
        # Python seeds this one anew in a child.
        random.setstate(random_state)
        _detach_files(sending.fileno())
        for item in produce():
            sending.send_bytes(pickle.dumps((True, item)))
    except BaseException as error:
        ending = f"Reading it raised {describe_error(error)}"
    finally:
        try:
            sending.send_bytes(pickle.dumps((False, ending)))
        finally:
            os._exit(0)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLLING_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _detach_files(kept: int) -> None:
    """A child shares each file's position. It gets one of its own, to read only; and no pipe or socket."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for number in set(map(int, os.listdir("/dev/fd"))) - {kept, nowhere}:
        with contextlib.suppress(OSError):
            mode = os.fstat(number).st_mode
            if stat.S_ISREG(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(number):
                own = next(_reopened(number), nowhere) if stat.S_ISREG(mode) else nowhere
                os.dup2(own, number)
                if own != nowhere:
                    os.close(own)


def _reopened(number: int) -> Iterator[int]:
    import fcntl

    with contextlib.suppress(OSError):
        if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
            if sys.platform == "darwin":
                path = fcntl.fcntl(number, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")
            else:
                path = f"/proc/self/fd/{number}"
            os.lseek(own := os.open(path, os.O_RDONLY), os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
            yield own

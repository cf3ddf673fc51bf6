"""The session in which a graph's variables and iterators are to be read."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from tensorflow.python.client.session import BaseSession
from tensorflow.python.framework import errors
from tensorflow.python.framework import ops as tf_ops

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.tensorflow.session_copy import fetch_unseen

_sessions: "weakref.WeakSet[Any]" = weakref.WeakSet()
_stepping: list[Any] = []


def install(engine: Engine) -> None:
    create = BaseSession.__init__

    @replaces(BaseSession, "__init__")
    def create_and_note(session: Any, *args: Any, **kwargs: Any) -> None:
        create(session, *args, **kwargs)
        _sessions.add(session)


@contextlib.contextmanager
def stepping(session: Any) -> Iterator[None]:
    _stepping.append(session)
    try:
        yield
    finally:
        _stepping.remove(session)


def session_of(graph: Any) -> Any:
    """The one that the user means, or why there is none."""
    open_sessions = [s for s in _sessions if s.graph is graph and not s._closed]
    preferred = [s for s in (*_stepping[::-1], tf_ops.get_default_session()) if s in open_sessions]
    if not preferred and len(open_sessions) != 1:
        return "in several sessions" if open_sessions else "in no session yet"
    return (preferred or open_sessions)[0]


def read_variable(variable: Any) -> "np.ndarray[Any, Any] | str":
    """A graph variable's present value, or why there is none."""
    if isinstance(session := session_of(variable.graph), str):
        return f"variable, {session}"
    fetch = variable._as_graph_element()._as_tf_output()
    try:
        session._extend_graph()
        return np.array(fetch_unseen(session, [fetch])[0])
    except (errors.FailedPreconditionError, errors.NotFoundError):
        return "variable, not initialized"

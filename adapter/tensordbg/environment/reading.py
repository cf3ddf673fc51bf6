"""The interpreter in which a recording is opened."""

import sys

from tensordbg.recordings import opening


def python_for(path: str, given: str | None) -> str | None:
    """tensordbg's own, unless it lacks TensorFlow and the path needs that. None: the usual default."""
    if opening.identify(path)[0] not in opening.NEED_TENSORFLOW:
        return sys.executable
    return given or (sys.executable if opening.has_tensorflow() else None)

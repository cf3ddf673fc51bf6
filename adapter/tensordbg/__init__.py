"""A debugger for the computation graphs of machine-learning frameworks."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensordbg.recordings.api import Recording

__version__ = "0.1.0"


def load(path: str | os.PathLike[str]) -> "Recording":
    """Opens a recording or a foreign dump. Its runs and arrays are read when they are asked for."""
    from tensordbg.recordings.api import Recording

    return Recording(path)

"""NumPy, imported on first use.

The agent loads before the script. Importing NumPy then would fix its thread count before the script
has set `OMP_NUM_THREADS`, and would fail in an environment that has no NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Array", "np"]

if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[Any, Any]
else:

    class _LazyNumPy:
        def __getattr__(self, name):
            value = getattr(importlib.import_module("numpy"), name)
            setattr(self, name, value)
            return value

    np = _LazyNumPy()
    Array = Any

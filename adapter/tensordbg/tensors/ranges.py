"""Ranges of values that the user wants to see marked."""

import ast
import re
from collections.abc import Sequence

from tensordbg.tensors.lazy import Array, np

Ranges = Sequence[tuple[float, float]]


def parse_ranges(text: str) -> Ranges:
    """Raises ValueError, with a message for the user."""
    try:
        found = ast.literal_eval(re.sub(r"\binf\b", "1e999", text.strip()))
        pairs = [
            (float(low), float(high)) for low, high in (found if isinstance(found[0], list) else [found])
        ]
        if all(low <= high for low, high in pairs):
            return pairs
    except (ValueError, TypeError, SyntaxError, IndexError, KeyError):
        pass
    raise ValueError(f"{text} is not a range such as [0,1], or a list of them such as [[-inf,-1],[1,inf]].")


def in_ranges(array: Array, ranges: Ranges) -> Array:
    found = np.zeros(array.shape, bool)
    with np.errstate(all="ignore"):
        for low, high in ranges:
            found |= (array >= low) & (array <= high)
    return found

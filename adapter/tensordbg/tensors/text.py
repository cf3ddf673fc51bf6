"""A tensor on one line: shape first, trouble second."""

import math
from typing import Any

from tensordbg.tensors.device import Elements, OnDevice
from tensordbg.tensors.lazy import np
from tensordbg.tensors.statistics import Statistics, has_nonfinite, histogram, kind_of, measure
from tensordbg.tensors.view import TensorView

SHOWN_AS_VALUES = 6
# A broadcast or memory-mapped array can be far larger than memory.
MOST_ELEMENTS = 1 << 33
_MOST_COPIED = 100_000
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}
BARS = "▁▂▃▄▅▆▇█"


def summary(view: TensorView, statistics: Statistics | None = None) -> str:
    """For example `f32[4,5] 5 NaN ∈[-1.2, 3.4] μ=0.1 σ=0.9 ▁▃█▃▁`."""
    words = [str(view.spec), view.note]
    if view.elements is not None:
        words += _describe_elements(view, view.elements, statistics)
    return " ".join(word for word in [*words, view.device, view.remark and f"({view.remark})"] if word)


def visible(text: str) -> str:
    """With escapes for the characters that would move a terminal's cursor, or hide text."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float, unit: str = "") -> str:
    unit = unit or next((name for name, size in TIME_UNITS.items() if seconds >= size), "us")
    return f"{_rounded(seconds / TIME_UNITS[unit], 3)} {unit}"


def trouble_in(view: TensorView) -> str:
    """The worse of "NaN" and "Inf" that it holds, or nothing."""
    if view.elements is None or view.elements.size > MOST_ELEMENTS or not has_nonfinite(view.elements):
        return ""
    return "NaN" if measure(view.elements).nan else "Inf"


def copied_text(view: TensorView) -> str:
    """For the clipboard: the elements themselves, all of them unless there are very many."""
    if view.elements is None or view.parts or isinstance(view.elements, OnDevice):
        return summary(view)
    return np.array2string(view.elements, separator=", ", threshold=_MOST_COPIED, floatmode="unique")


def element_text(value: Any, longest: int = 40) -> str:
    """The shortest text that identifies the element among those of its type."""
    if isinstance(value, str | bytes):
        text = repr(value.item() if isinstance(value, np.generic) else value)
    elif isinstance(value, np.generic):
        return str(value).strip("()") if isinstance(value, np.complexfloating) else str(value)
    else:
        text = repr(value)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def _describe_elements(view: TensorView, elements: Elements, statistics: Statistics | None) -> list[str]:
    if not elements.size:
        return ["" if view.parts else "empty"]
    if elements.size > MOST_ELEMENTS:
        return ["too large to summarise; take a slice"]
    kind = kind_of(elements)
    statistics = None if kind == "other" else statistics or measure(elements)
    trouble = _trouble(statistics, signed=kind != "complex") if statistics else []
    if elements.size <= SHOWN_AS_VALUES:
        values = _nested_text(view.nested() if view.nested else elements)
        return [values] if elements.ndim == 0 else [*trouble, values]
    if statistics is None:
        return [f"[{', '.join(element_text(value) for value in np.asarray(elements).flat[:3])}, …]"]
    if kind == "bool":
        return [f"{statistics.size - statistics.zeros} true, {statistics.zeros} false"]
    return trouble + _distribution(elements, statistics, "|z|" if kind == "complex" else "")


def _trouble(statistics: Statistics, signed: bool) -> list[str]:
    counts = {
        "NaN": statistics.nan,
        "+Inf" if signed else "Inf": statistics.positive_inf,
        "-Inf": statistics.negative_inf,
    }
    return [f"{count} {name}" for name, count in counts.items() if count]


def _distribution(elements: Elements, statistics: Statistics, subject: str) -> list[str]:
    low, high = statistics.minimum, statistics.maximum
    if not statistics.finite:
        return []
    if low == high:
        which = "all" if statistics.finite == statistics.size else "others"
        return [which, subject and f"{subject} =", _rounded(low, 7)]
    # A narrow range far from zero needs more digits to read as a range at all.
    digits = next((n for n in range(3, 17) if _rounded(low, n) != _rounded(high, n)), 17)
    counts = histogram(elements, statistics)
    tallest = max(*counts, 1)
    return [
        f"{subject}∈[{_rounded(low, digits)}, {_rounded(high, digits)}]",
        f"μ={_rounded(statistics.mean, digits)}",
        f"σ={_rounded(statistics.deviation, 3)}",
        "".join(BARS[math.ceil(count / tallest * (len(BARS) - 1))] for count in counts),
    ]


def _rounded(number: float, digits: int) -> str:
    if isinstance(number, int):
        return str(number)
    if 10**digits <= abs(number) < 1e6:
        return f"{number:.0f}"
    return f"{number + 0.0:.{digits}g}"


def _nested_text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return element_text(value[()])
    if isinstance(value, np.ndarray | list):
        return f"[{', '.join(map(_nested_text, value))}]"
    return element_text(value)

"""The one table that `scripts/bench` prints, and the way in which its rows are measured."""

import statistics
import time

HEADING = "| what | case | tensordbg | quartiles | beside | target | met |\n|" + " --- |" * 7


def row(what, case, figures, target, beside="", unit="x"):
    """The figures are those of the rounds, and their median is to be at most the target."""
    low, middle, high = statistics.quantiles(figures, method="inclusive") if figures[1:] else figures * 3
    digits = 0 if unit in (" ms", " MB") else 2
    ours, spread = f"{middle:.{digits}f}{unit}", f"{low:.{digits}f} to {high:.{digits}f}" * bool(figures[1:])
    verdict = "yes" if round(middle, 2) <= round(target, 2) else "**no**"
    print(
        f"| {what} | {case} | {ours} | {spread} | {beside} | {target:.{digits}f}{unit} | {verdict} |",
        flush=True,
    )


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def in_turns(sides, rounds):
    """Each side is a function that gives a figure. Returns each one's figures."""
    figures = [[] for _ in sides]
    for number in range(rounds):
        for position in range(number, number + len(sides)):
            figures[position % len(sides)].append(sides[position % len(sides)]())
    return figures


def ratios(ours, theirs):
    return [a / b for a, b in zip(ours, theirs, strict=True)]

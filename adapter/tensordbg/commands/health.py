"""`health`."""

import math
from collections.abc import Iterator, Sequence

from tensordbg.commands.output import Line, line, table
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import CommandError, Flags, command, matches, option, regex, switch
from tensordbg.engine.health import report
from tensordbg.engine.health.figures import Spread
from tensordbg.tensors.text import BARS

_LONGEST_SPARKLINE = 40


@command(
    "health",
    option("-n --name", "REGEX", "only the parameters whose names match", regex),
    switch("-f --flagged", "only those that are flagged"),
    option("-p --pin", "EXPRESSION", "plot this too: a tensor's name in backticks, or an expression"),
    option("-u --unpin", "NAME", "no longer plot this"),
    switch("--off", "stop measuring"),
)
def health(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Show the parameters' norms and updates, and the loss over the runs. The first call starts measuring."""
    session = prompt.session
    session.health.set_reader("prompt", not flags.off)
    if flags.off:
        yield line(
            "Still measuring, for the panel or the recording."
            if session.health.is_on
            else "No longer measuring."
        )
        return
    if flags.pin:
        yield line(f"Pinned {session.pin(flags.pin, prompt.frame.context)}.")
    if flags.unpin:
        if flags.unpin not in session.health.pins.all:
            raise CommandError(
                f"{flags.unpin} is not pinned. These are: {', '.join(session.health.pins.all) or 'none'}."
            )
        session.health.pins.remove(flags.unpin)
    rows = report.rows(session.health.history)
    chosen = [row for row in rows if matches(flags.name, row.name) and (row.flags or not flags.flagged)]
    if rows:
        cells = [(row.name, *row.cells, ", ".join(row.flags)) for row in chosen]
        yield from table(("parameter", *report.HEADING, "flags"), cells, 0, range(1, len(report.HEADING) + 1))
    for name, series in list(session.health.history.curves.items()):
        yield [(name, "name"), (f"  {_sparkline(series.points)}  {report.course(series.points)}", "")]
    yield from (line(note, "dim") for note in report.notes(session.health, session.player is not None))


def _sparkline(points: Sequence[tuple[int, Spread]]) -> str:
    count = min(len(points), _LONGEST_SPARKLINE)
    means = [points[n * (len(points) - 1) // max(count - 1, 1)][1].mean for n in range(count)]
    finite = list(filter(math.isfinite, means))
    low, high = min(finite, default=0) / 2, max(finite, default=0) / 2
    return "".join(
        BARS[round((each / 2 - low) / (high - low or 1) * (len(BARS) - 1))] if math.isfinite(each) else "!"
        for each in means
    )

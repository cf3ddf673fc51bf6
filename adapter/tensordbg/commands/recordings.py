"""`save` and `runs`."""

from collections import defaultdict
from collections.abc import Iterator

from tensordbg.commands.output import Line, line, table
from tensordbg.commands.prompt import Prompt
from tensordbg.commands.syntax import CommandError, Flags, command, count, option
from tensordbg.recordings.contents import ranges
from tensordbg.recordings.player import Player
from tensordbg.tensors.text import counted

_HOLDINGS = {
    "all": "every tensor",
    "chosen": "the chosen nodes' tensors",
    "path": "a finding's path",
    "logged": "logged tensors",
    "graph": "the graph alone",
}


@command("save", option("folder", "DIR", "a new or empty folder; a recording that is there stays"))
def save(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """Keep this run as a recording, as far as it has got."""
    stop = prompt.stop
    yield line(f"Saved run {stop.watch.run.number} to {prompt.session.save(stop, flags.folder)}.")


@command(
    "runs",
    option("number", "N", "the run to go to", count, nargs="?"),
    option("-f --finding", "K", "the finding to go to", count),
)
def runs(prompt: Prompt, flags: Flags) -> Iterator[Line]:
    """In a recording, list the runs and findings, or go to one."""
    if not (player := prompt.session.player):
        raise CommandError("`runs` is for a recording, and this script is running.")
    findings = player.contents.findings
    if not (flags.number or flags.finding):
        return _listing(player)
    if (flags.finding or 0) > len(findings):
        raise CommandError(f"The recording has {counted(len(findings), 'finding')}.")
    try:
        player.go_to(findings[flags.finding - 1] if flags.finding else player.contents.entry(flags.number))
    except LookupError as problem:
        raise CommandError(problem) from None
    prompt.motion = "run"
    return iter(())


def _listing(player: Player) -> Iterator[Line]:
    contents, by_health, by_kind = player.contents, defaultdict(set), defaultdict(set)
    for number, health in contents.health.items():
        by_health[health].add(number)
    for entry in contents.entries:
        by_kind[entry.title, _HOLDINGS[entry.holds]].add(entry.number)
    yield line(str(contents.path), "heading")
    yield from (line(f"{health.capitalize()}: {ranges(sorted(each))}") for health, each in by_health.items())
    yield from table(
        ("runs", "of", "kept"), [(ranges(sorted(each)), *kind) for kind, each in by_kind.items()], name=0
    )
    for number, found in enumerate(contents.findings, 1):
        yield line(f"Finding {number}: {found.check} at {found.node} in run {found.run}", "mark")

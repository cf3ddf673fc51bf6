"""Which runs and nodes a recording keeps in full, and how much disk it may take."""

import math
import re
from collections.abc import Sequence

from tensordbg.engine.breakpoints import NameBreakpoint
from tensordbg.graph.node import Node
from tensordbg.store.recording_folder import BadRecording, claim

BUDGET_MIB = 10 << 10
_RUNS = re.compile(r"(\d+)(-(\d*))?|%(0*[1-9]\d*)|all")

# A folder that has been claimed, and the arguments of a `Choice`: as the agent is handed them.
Request = tuple[str, str, list[str], int]


class Choice:
    def __init__(self, runs: str = "", nodes: Sequence[str] = (), budget_mib: int = BUDGET_MIB) -> None:
        self.budget = budget_mib << 20
        self.nodes = [NameBreakpoint(id=0, pattern=each) for each in nodes]
        parts = runs.split(",") if runs else ["all"] * bool(nodes)
        # The first, the last, and the period.
        self.runs = [_range(part.strip()) for part in parts]

    def has_run(self, number: int) -> bool:
        return any(first <= number <= last and not number % period for first, last, period in self.runs)

    def has_node(self, node: Node) -> bool:
        found = [each for each in self.nodes if each.matches(node)]
        for each in found:
            each.matched = True
        return bool(found)


def request(folder: str | None, runs: str | None, nodes: list[str], budget_mib: int | None) -> Request | None:
    """Checks what the user has asked for, and claims the folder."""
    if folder is None:
        if runs or nodes or budget_mib is not None:
            raise BadRecording("Runs, nodes or a budget to record need a folder to record into.")
        return None
    if not isinstance(folder, str) or not folder:
        raise BadRecording("A recording needs the name of a folder.")
    budget_mib = BUDGET_MIB if budget_mib is None else budget_mib
    if type(budget_mib) is not int or budget_mib < 1:
        raise BadRecording(f"A recording's budget is a whole number of MiB above 0, not {budget_mib!r}.")
    Choice(runs or "")
    return str(claim(folder)), runs or "", nodes, budget_mib


def _range(text: str) -> tuple[int, float, int]:
    if found := _RUNS.fullmatch(text):
        first = int(found[1] or 0)
        last = int(found[3]) if found[3] else first if found[1] and not found[2] else math.inf
        if first <= last:
            return first, last, int(found[4] or 1)
    raise BadRecording(f"{text!r} does not name runs. Write all, 7, 5-9, 100- or %50, with commas between.")

"""What a check has found."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensordbg.graph.run import Execution


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    culprit: Execution
    # What happened, in one sentence.
    summary: str
    # Further sentences: what is in doubt, and the usual remedy.
    notes: Sequence[str] = ()
    # The nodes from the one after the culprit to the harm.
    path: Sequence[Execution] = ()
    is_in_data: bool = False

    @property
    def message(self) -> str:
        return " ".join([f"{self.summary}.", *self.notes])

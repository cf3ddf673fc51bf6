"""What a process is told, so that it can join its job."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from tensordbg.engine.recording.choice import Request
from tensordbg.jobs import loading
from tensordbg.jobs.channel import Address


@dataclass(frozen=True, slots=True)
class Ticket:
    hub: Address
    token: str
    state_folder: str
    # The script and its arguments.
    command: list[str]
    # Of debugpy. Under `check` there is none.
    debugger: str = ""
    # Empty for the first process.
    name: str = ""
    # Which children join too. The default is ranks, and those that run a function or a script of the user's.
    children: Literal["default", "pools too", "all", "none"] = "default"
    # Those switched on, switched off and ignored, for while no editor is there. None: no check at all.
    checks: list[list[str]] | None = None
    record: Request | None = None
    has_index: bool = True
    waits_at_findings: bool = False

    @property
    def fields(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def code(self) -> str:
        """Makes the process that runs it join."""
        return loading.code_to_call("tensordbg.agent.child_start", self.fields)

    def named(self, name: str) -> "Ticket":
        """A child's recording goes into that of its parent."""
        record = self.record and (f"{self.record[0]}/{folder_name(name)}", *self.record[1:])
        return replace(self, name=name, record=record)


def folder_name(name: str) -> str:
    return re.sub(r"\W+", "-", name)[:100]

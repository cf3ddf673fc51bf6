"""The command that starts a script with the engine in its process."""

import os
import sys
from dataclasses import dataclass, replace

from tensordbg.checks.settings import Settings, UnknownCheck
from tensordbg.engine.recording import choice
from tensordbg.environment import interpreter, reading
from tensordbg.jobs import loading
from tensordbg.jobs.channel import Address
from tensordbg.jobs.ticket import Ticket
from tensordbg.store.files import STATE_FOLDER

_WITHOUT_WORKING_DIRECTORY = "import sys; sys.flags.safe_path or sys.path.pop(0)"


class CannotStart(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Script:
    # With its arguments.
    words: list[str]
    is_module: bool
    python: str | None
    checks_on: list[str]
    checks_off: list[str]
    ignored: list[str]
    # The folder, the runs, the nodes and the budget.
    record: tuple[str | None, str | None, list[str], int | None]

    def checked(self) -> "Script":
        """With the interpreter's whole path."""
        script, is_module = self.words[0], self.is_module
        if script == "torchrun" and not os.path.exists(script):
            script, is_module = "torch.distributed.run", True
        if not is_module and not os.path.exists(script):
            raise CannotStart(
                f"The {'option' if script.startswith('-') else 'script'} {script} does not exist."
            )
        try:
            Settings.choose(self.checks_on, self.checks_off)
        except UnknownCheck as problem:
            raise CannotStart(problem) from None
        return replace(
            self, words=[script, *self.words[1:]], is_module=is_module, python=_usable(self.python)
        )

    def ticket(self, hub: Address = ("", 0), token: str = "") -> Ticket:
        """This claims the recording's folder."""
        (script, *arguments), (folder, *rest) = self.words, self.record
        if folder and (rank := own_rank()):
            folder = os.path.join(folder, f"rank-{rank}")
        if record := choice.request(folder, *rest):  # type: ignore[arg-type]
            print(f"tensordbg: Recording to {record[0]}", file=sys.stderr, flush=True)
        command = [script if self.is_module else os.path.abspath(script), *arguments]
        checks = [self.checks_on, self.checks_off, self.ignored]
        return Ticket(hub, token, os.path.abspath(STATE_FOLDER), command, checks=checks, record=record)

    def command(self, starter: str, *arguments: object) -> list[str]:
        """The starter is a module of the agent's, which runs the script."""
        return [*_calling(str(self.python), starter, *arguments), *self.words]

    def plain_command(self) -> list[str]:
        return [str(self.python), *["-m"] * self.is_module, *self.words]


def own_rank() -> str | None:
    """If a launcher has started one tensordbg for each rank."""
    is_one_of_many = "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    return os.environ.get("RANK") if is_one_of_many else None


def opening_command(path: str, python: str | None, address: str) -> list[str]:
    python = reading.python_for(path, python)
    return _calling(
        python if python == sys.executable else _usable(python), "tensordbg.agent.open_start", address, path
    )


def _calling(python: str, starter: str, *arguments: object) -> list[str]:
    return [python, "-c", _WITHOUT_WORKING_DIRECTORY + loading.code_to_call(starter, *arguments)]


def _usable(python: str | None) -> str:
    try:
        path = interpreter.locate(python or interpreter.default())
        if interpreter.version([path]) < interpreter.OLDEST_PYTHON:
            raise CannotStart(f"{path} is older than Python 3.11, which tensordbg needs.")
    except interpreter.Unusable as problem:
        raise CannotStart(str(problem).replace(' ("python")', "")) from None
    return path

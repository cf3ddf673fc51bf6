"""The command that starts a script with the engine in its process."""

import os
import sys
from dataclasses import dataclass

from tensordbg.checks.settings import DEFAULTS, Settings, UnknownCheck
from tensordbg.engine.recording import choice
from tensordbg.environment import interpreter, loading, reading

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

    def command(self, starter: str, address: str) -> list[str]:
        """The starter is a module of the agent's, which reports to the address."""
        checks = [[*DEFAULTS, *self.checks_on], self.checks_off, self.ignored]
        if not self.is_module and not os.path.exists(self.words[0]):
            kind = "option" if self.words[0].startswith("-") else "script"
            raise CannotStart(f"The {kind} {self.words[0]} does not exist.")
        try:
            Settings.choose(*checks)
        except UnknownCheck as problem:
            raise CannotStart(problem) from None
        python = _usable(self.python)
        if record := choice.request(*self.record):
            print(f"tensordbg: Recording to {record[0]}", file=sys.stderr, flush=True)
        return [*_calling(python, starter, address, self.is_module, checks, record), *self.words]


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

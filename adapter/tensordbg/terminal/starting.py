"""The command that starts a script with the engine in its process."""

import os
from dataclasses import dataclass

from tensordbg.checks.settings import DEFAULTS, Settings, UnknownCheck
from tensordbg.environment import interpreter, loading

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

    def command(self, starter: str, address: str) -> list[str]:
        """The starter is a module of the agent's, which reports to the address."""
        checks = [[*DEFAULTS, *self.checks_on], self.checks_off, self.ignored]
        if not self.is_module and not os.path.exists(self.words[0]):
            kind = "option" if self.words[0].startswith("-") else "script"
            raise CannotStart(f"The {kind} {self.words[0]} does not exist.")
        try:
            Settings.choose(*checks)
            path = interpreter.locate(self.python or interpreter.default())
            if interpreter.version([path]) < interpreter.OLDEST_PYTHON:
                raise CannotStart(f"{path} is older than Python 3.11, which tensordbg needs.")
        except (interpreter.Unusable, UnknownCheck) as problem:
            raise CannotStart(str(problem).replace(' ("python")', "")) from None
        code = loading.code_to_call(starter, address, self.is_module, checks)
        return [path, "-c", _WITHOUT_WORKING_DIRECTORY + code, *self.words]

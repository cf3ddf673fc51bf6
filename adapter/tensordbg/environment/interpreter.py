"""Finding the model's interpreter, and asking it about itself."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensordbg.runtimes.support import SUPPORTED, Support

OLDEST_PYTHON = (3, 11)
_SECONDS_TO_ANSWER = 20
# It leaves out the working directory, whose `random.py` would take the place of the standard one.
_FIND_VERSIONS = """
import sys
sys.path = [each for each in sys.path if each]
import importlib.metadata as m, json
found = {{name: next(iter(m.distributions(name=name)), None) for name in {names!a}}}
print(json.dumps({{name: each.version for name, each in found.items() if each and each.version}}))
"""


class Unusable(Exception):
    pass


def default() -> str:
    """The active environment's."""
    if found := shutil.which("python") or shutil.which("python3"):
        return found
    raise Unusable('There is no python on PATH. Install Python, or set "python" in launch.json.')


def locate(name: str, folder: str = "") -> str:
    """The absolute path of a command, or of a path that is relative to the folder."""
    path = os.path.join(folder, name) if os.path.dirname(name) else name
    if found := shutil.which(path):
        return os.path.abspath(found)
    problem = "is not an executable file" if Path(path).exists() else "does not exist"
    raise Unusable(f'The interpreter {path} ("python") {problem}.')


def version(command: Sequence[str], environment: Mapping[str, str | None] | None = None) -> tuple[int, ...]:
    answer = _ask([*command, "-S"], "import sys; print('[%d, %d, %d]' % sys.version_info[:3])", environment)
    if answer[0] < 3:
        raise Unusable(f"{command[0]} is Python 2. tensordbg needs Python 3.11 or newer.")
    return tuple(answer)


def versions_of(python: str, *distributions: str) -> dict[str, str]:
    """Of those that are installed."""
    return dict(_ask([python], _FIND_VERSIONS.format(names=distributions), None))


def frameworks(python: str) -> list[tuple[Support, str]]:
    """Those that are installed, with their versions."""
    installed = versions_of(python, *(name for support in SUPPORTED for name in support.distributions))
    return [(s, installed[name]) for s in SUPPORTED for name in s.distributions if name in installed]


def _ask(command: Sequence[str], code: str, environment: Mapping[str, str | None] | None) -> Any:
    variables = {k: str(v) for k, v in (environment or os.environ).items() if v is not None}
    output = ""
    try:
        done = subprocess.run(
            [*command, "-c", code],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=variables,
            timeout=_SECONDS_TO_ANSWER,
            check=False,
        )
        output = (done.stderr or done.stdout).strip()[-500:]
        answer = json.loads(done.stdout.strip().rpartition("\n")[2])
        if isinstance(answer, list | dict):
            return answer
    except (OSError, subprocess.TimeoutExpired) as error:
        output = str(error)
    except ValueError:
        pass
    raise Unusable(f"{command[0]} is not a working Python interpreter. {output}".strip())

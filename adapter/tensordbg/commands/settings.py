"""What `config` sets. It is kept in the state folder."""

import contextlib
import json
from pathlib import Path

from tensordbg.commands.syntax import CommandError
from tensordbg.engine.armed import near_names
from tensordbg.store import files

DEFAULTS = {
    "graph_recursion_depth": 20,
    "mouse_mode": False,
    "memory_budget_mib": 2048,
    "disk_budget_mib": 16384,
}
_TRUTHS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
_FILE = "config.json"


def read(state_folder: Path) -> dict[str, int]:
    """Whatever is missing or damaged has its default."""
    stored = _stored(state_folder)
    return {
        name: stored[name] if type(stored.get(name)) is type(usual) else usual
        for name, usual in DEFAULTS.items()
    }


def write(state_folder: Path, name: str, text: str) -> None:
    if name not in DEFAULTS:
        raise CommandError(f"There is no setting {name!r}.{near_names(name, DEFAULTS)}")
    is_switch = type(DEFAULTS[name]) is bool
    value = _TRUTHS.get(text.lower()) if is_switch else int(text) if text.isdecimal() else None
    if value is None:
        raise CommandError(
            f"{name} takes {'true or false' if is_switch else 'a whole number'}, not {text!r}."
        )
    with files.replacing(files.prepare(state_folder) / _FILE) as file:
        file.write(json.dumps(_stored(state_folder) | {name: value}, indent=2).encode())


def _stored(state_folder: Path) -> dict[str, int]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((state_folder / _FILE).read_bytes()))
    return {}

"""`pathMappings`: the editor's paths and the script's, which may be on different machines."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensordbg.dap.peer import Refusal

_WINDOWS = re.compile(r"[a-zA-Z]:|\\\\")


@dataclass(frozen=True, slots=True)
class Paths:
    # Each has a local root and a remote one. The first that fits counts.
    roots: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(mappings: Any, working_directory: str = ".") -> "Paths":
        try:
            pairs = [(each["localRoot"] + "", each["remoteRoot"] + "") for each in mappings or ()]
        except (TypeError, LookupError):
            raise Refusal(
                '"pathMappings" has to be a list of objects with "localRoot" and "remoteRoot".'
            ) from None
        return Paths(tuple((ours, working_directory if theirs == "." else theirs) for ours, theirs in pairs))

    def remote(self, path: str) -> str:
        return next(filter(None, (_moved(path, ours, theirs) for ours, theirs in self.roots)), path)

    def local(self, path: str) -> str:
        return next(filter(None, (_moved(path, theirs, ours) for ours, theirs in self.roots)), path)

    def from_editor(self, message: Any) -> Any:
        return _each_path(message, self.remote) if self.roots else message

    def for_editor(self, message: Any) -> Any:
        return _each_path(message, self.local) if self.roots else message


def _moved(path: str, old: str, new: str) -> str | None:
    is_windows = bool(_WINDOWS.match(old))
    root, parts = (re.split(r"[/\\]" if is_windows else "/", each.rstrip("/\\")) for each in (old, path))
    is_inside = [each.lower() if is_windows else each for each in parts[: len(root)]] == [
        each.lower() if is_windows else each for each in root
    ]
    separator = "\\" if _WINDOWS.match(new) else "/"
    return separator.join([new.rstrip("/\\"), *parts[len(root) :]]) if old and new and is_inside else None


def _each_path(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {
            key: change(each) if key == "path" and isinstance(each, str) else _each_path(each, change)
            for key, each in value.items()
        }
    return [_each_path(each, change) for each in value] if isinstance(value, list) else value

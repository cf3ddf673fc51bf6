"""The checks by name, and which findings the user has silenced."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple


class Check(NamedTuple):
    label: str
    description: str
    is_default: bool = False


# Those that can be switched on.
CHECKS = {
    "nonfinite": Check("NaN or Inf does harm", "It reaches the loss, a weight or a result", is_default=True),
    "nonfinite-any": Check("Any NaN or Inf", "A node outputs one, harmless or not"),
    "broadcast": Check("Accidental broadcast", "(N,) meets (N,1) and gives (N,N)"),
    "index": Check("Index out of range", "It is clamped, dropped or filled without an error"),
    "cut-gradient": Check("Cut gradient", "No gradient can reach weights that are being trained"),
}
ALWAYS_ON = ("error", "overwrite")
DEFAULTS = tuple(name for name, check in CHECKS.items() if check.is_default)


class UnknownCheck(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Settings:
    on: frozenset[str] = frozenset()
    # Globs of node names, as in a function breakpoint.
    ignored: tuple[str, ...] = ()

    @staticmethod
    def choose(on: Iterable[str], off: Iterable[str] = (), ignored: Iterable[str] = ()) -> "Settings":
        wanted, unwanted, known = {*on, *ALWAYS_ON}, set(off), [*CHECKS, *ALWAYS_ON]
        for name in sorted((wanted | unwanted).difference(known)):
            raise UnknownCheck(f"There is no check named {name!r}. The checks are {', '.join(known)}.")
        return Settings(frozenset(wanted - unwanted), tuple(ignored))

    def ignores(self, name: str, op: str) -> bool:
        # Names have brackets, which are not for matching here.
        globs = (glob.replace("[", "[[]") for glob in self.ignored)
        return any(fnmatchcase(f"op:{op}" if glob.startswith("op:") else name, glob) for glob in globs)

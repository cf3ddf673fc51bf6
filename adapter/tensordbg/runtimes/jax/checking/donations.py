"""Copies of the arguments that a call uses up, without which it could not be replayed."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax._src.lib import _jax

from tensordbg.engine.checking import replays
from tensordbg.engine.engine import Engine


@jax.jit  # type: ignore[untyped-decorator]
def copies_of(values: list[Any]) -> list[Any]:
    return list(map(jnp.copy, values))


@dataclass
class _Donor:
    """The fast path has no hook before a call. But what is donated is mostly the last call's results."""

    # By the identity of each of those, with a weak reference to it.
    copies: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    takes_own_results: bool = True


class Donations:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # By the identity of the script's function.
        self._donors: dict[int, _Donor] = {}

    def before_call(self, donated: Sequence[bool], arguments: Sequence[Any]) -> list[Any]:
        """The arguments, with a copy in place of each that is donated."""
        copies = self._copy([each for each, is_donated in zip(arguments, donated, strict=True) if is_donated])
        return [copies[id(each)][1] if id(each) in copies else each for each in arguments]

    def after_call(self, function: object, results: Sequence[Any]) -> bool:
        """Call for a function that donates. Whether its calls may take the fast path."""
        if id(function) not in self._donors:
            self._donors[id(function)] = _Donor()
            weakref.finalize(function, self._donors.pop, id(function), None)
        donor = self._donors[id(function)]
        donor.copies = self._copy(results) if donor.takes_own_results else {}
        return donor.takes_own_results

    def after_fast_call(self, jitted: Any, arguments: Any, results: Sequence[Any]) -> dict[int, Any]:
        """By the identity of each argument, its copy."""
        if (donor := self._donors.get(id(jitted._fun))) is None:
            return {}
        kept = {key: copy for key, (original, copy) in donor.copies.items() if original() is not None}
        others = (each for each in jax.tree.leaves(arguments) if id(each) not in kept)
        if donor.copies and any(isinstance(each, jax.Array) and each.is_deleted() for each in others):
            donor.takes_own_results = False
            _jax.PjitFunctionCache.clear_all()
        self.after_call(jitted._fun, results)
        return kept

    def _copy(self, values: Sequence[Any]) -> dict[int, tuple[Any, Any]]:
        arrays = [each for each in values if isinstance(each, jax.Array) and not each.is_deleted()]
        size = sum([each.size * each.dtype.itemsize for each in arrays])
        if not arrays or not replays.can_copy(size, jax.default_backend() == "cpu"):
            return {}
        with self._engine.looking():
            copies = copies_of(arrays)
        return dict(zip(map(id, arrays), zip(map(weakref.ref, arrays), copies, strict=True), strict=True))

"""Copies of the arguments that a call uses up, without which it could not be replayed."""

import functools
import itertools
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import array
from jax._src.lib import _jax

from tensordbg.engine.engine import Engine
from tensordbg.engine.retention import can_copy

_ARRAY = array.ArrayImpl


@jax.jit  # type: ignore[untyped-decorator]
def copies_of(values: list[Any]) -> list[Any]:
    return list(map(jnp.copy, values))


@functools.cache
def is_all_on_host() -> bool:
    return bool(jax.device_count() == 1 and jax.default_backend() == "cpu")


@dataclass
class Copies:
    """Lists, which are quicker to fill than a table is. Only a replay looks anything up."""

    originals: Sequence[Any] = ()
    copies: Sequence[Any] = ()

    def in_place_of(self, arguments: Sequence[Any]) -> list[Any]:
        known = {id(original()): copy for original, copy in zip(self.originals, self.copies, strict=True)}
        return [_as_array(known[id(each)]) if id(each) in known else each for each in arguments]


NO_COPIES = Copies()


@dataclass
class _Donor:
    """The fast path has no hook before a call. But what is donated is mostly the last call's results."""

    results: Copies = field(default_factory=Copies)
    takes_own_results: bool = True


class Donations:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # By the identity of the script's function.
        self._donors: dict[int, _Donor] = {}

    def before_call(self, donated: Sequence[bool], arguments: Sequence[Any]) -> Copies:
        return self._copy(list(itertools.compress(arguments, donated)))

    def after_call(self, function: object, results: Sequence[Any]) -> bool:
        """Call for a function that donates. Whether its calls may take the fast path."""
        if id(function) not in self._donors:
            self._donors[id(function)] = _Donor()
            weakref.finalize(function, self._donors.pop, id(function), None)
        donor = self._donors[id(function)]
        donor.results = self._copy(results) if donor.takes_own_results else NO_COPIES
        return donor.takes_own_results

    def after_fast_call(self, jitted: Any, arguments: Any, results: Sequence[Any]) -> Copies:
        """Of its arguments."""
        if (donor := self._donors.get(id(jitted._fun))) is None:
            return NO_COPIES
        kept = donor.results
        copied = set(map(id, map(weakref.ref.__call__, kept.originals)))
        others = [each for each in jax.tree.leaves(arguments) if id(each) not in copied]
        if copied and any(isinstance(each, jax.Array) and each.is_deleted() for each in others):
            donor.takes_own_results = False
            _jax.PjitFunctionCache.clear_all()
        self.after_call(jitted._fun, results)
        return kept

    def _copy(self, values: Sequence[Any]) -> Copies:
        arrays = [v for v in values if (type(v) is _ARRAY or isinstance(v, jax.Array)) and not v.is_deleted()]
        # This spares a call of XLA. Keys have no form in NumPy.
        plain = [each for each in arrays if type(each) is _ARRAY] if is_all_on_host() else []
        others = [each for each in arrays if type(each) is not _ARRAY] if plain else arrays
        with self._engine.looking():
            views = list(map(np.asarray, plain))
            size = sum([each.nbytes for each in views]) + sum(v.size * v.dtype.itemsize for v in others)
            if not can_copy(size, jax.default_backend() == "cpu"):
                return NO_COPIES
            copies = [*map(np.array, views), *(copies_of(others) if others else ())]
        return Copies(list(map(weakref.ref, plain + others)), copies)


def _as_array(copy: Any) -> Any:
    return jax.device_put(copy) if isinstance(copy, np.ndarray) else copy

"""Weights that the loss depends on, but that no gradient can reach."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# Their slope is zero wherever they have one.
_FLAT = re.compile(r"round|rint|floor(div(ide)?)?|ceil|trunc|sign|sgn")
_DELIBERATE = re.compile(r"stopgradient|preventgradient|detach")
# They read a tensor's shape, and not its values.
_BLIND = re.compile(r"(variable)?shapen?|size|rank|\w+like")
REMEDY = "Use a smooth stand-in, such as softmax for argmax, or stop_gradient if this is meant."


class Maker(NamedTuple):
    """Of a tensor, in a run or in a graph that is being built."""

    op: str
    dtype: str
    inputs: Iterable[object]


def nearest_cut(
    losses: Iterable[T], weights: Mapping[T, str], maker_of: Callable[[T], Maker | None]
) -> tuple[T, list[str]] | None:
    """The tensor that the cut gives, and the names of the weights behind it."""
    consumers: dict[T, list[T]] = {}
    waiting, cuts = list(losses), set[T]()
    seen, ends = set(waiting), set(waiting)
    while waiting:
        tensor = waiting.pop()
        maker = None if tensor in weights else maker_of(tensor)
        op = maker.op.lower().replace("_", "") if maker else ""
        if maker is None or _BLIND.fullmatch(op):
            continue
        if _FLAT.fullmatch(op) or not maker.dtype.startswith(
            ("float", "bfloat", "complex", "resource", "variant")
        ):
            cuts.add(tensor)
        for given in maker.inputs:
            # Behind a deliberate stop, a weight counts as reached.
            ends |= {given} if _DELIBERATE.fullmatch(op) else set()  # type: ignore[arg-type]
            consumers.setdefault(given, []).append(tensor)  # type: ignore[arg-type]
            waiting += [given] * (given not in seen)  # type: ignore[list-item]
            seen.add(given)  # type: ignore[arg-type]
    behind: dict[T, list[str]] = {}
    for weight, name in weights.items():
        if (cut := _first_cut(weight, consumers, cuts, ends)) is not None:
            behind.setdefault(cut, []).append(name)
    return next(iter(behind.items()), None)


def summary(op: str, names: list[str]) -> str:
    others = f" and {len(names) - 2} more" if len(names) > 2 else ""
    return f"{op} has no gradient, and the loss depends on {', '.join(names[:2])}{others} only through it"


def _first_cut(
    weight: T, consumers: Mapping[T, list[T]], cuts: Collection[T], ends: Collection[T]
) -> T | None:
    reached, seen, found = [weight], {weight}, list[T]()
    for tensor in reached:
        if tensor in ends:
            return None
        for following in consumers.get(tensor, ()):
            if following not in seen:
                seen.add(following)
                (found if following in cuts else reached).append(following)
    return found[0] if found else None

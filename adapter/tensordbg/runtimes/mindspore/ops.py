"""One call of an op, and facts about it."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mindspore._c_expression import OpFunc, TensorPy, _DisableMsDispatchMode
from mindspore.graph import api
from mindspore.ops import Primitive
from mindspore.ops.auto_generate import gen_ops_prim

from tensordbg.runtimes.mindspore import tensors

_RANDOM = re.compile(
    r"Dropout|Rand|Normal$|Uniform|Bernoulli|Multinomial|Shuffle|Gamma$|Poisson|Laplace|Generator"
)
_WRITING = re.compile(r"Assign|Inplace|Scatter(Nd)?(Add|Sub|Mul|Div|M..|Update)$|SetItem|Apply|SGD|Adam|Lamb")
_HOLE = object()


@functools.cache
def shown_name(name: str) -> str:
    """`AddExt`, `Muls` and the like are only the present forms of the ops that users know."""
    return re.sub(r"(Ext|View)+$|(?<=^(?:Mul|Div|Add|Sub))s$", "", name)


@functools.cache
def is_random(name: str) -> bool:
    return bool(_RANDOM.search(name))


@functools.cache
def _kind(name: str) -> str:
    return "writing" if _WRITING.match(name) else "normalising" if name == "BatchNorm" else ""


def written(name: str, args: Sequence[Any]) -> list[Any]:
    """Its inputs that it has overwritten."""
    if _kind(name) == "normalising":
        return tensors.tensors_in(args)[3:5] if args[0].attrs.get("is_training") else []
    return tensors.tensors_in(args)[:1] if _kind(name) == "writing" else []


def results(name: str, outputs: Sequence[Any], overwritten: Sequence[Any]) -> list[Any]:
    """What an op that only writes returns says little."""
    return list(overwritten) if _kind(name) == "writing" else [*outputs, *overwritten]


def attributes(args: Sequence[Any]) -> dict[str, object]:
    primitive = args[0] if args and isinstance(args[0], Primitive) else None
    own = {k: v for k, v in primitive.attrs.items() if not k.startswith("side_effect")} if primitive else {}
    given = enumerate(args[-1] if primitive else args)
    found = own | {
        f"input {n}": each for n, each in given if each is not None and not tensors.tensors_in(each)
    }
    return {name: each if isinstance(each, int | float) else str(each) for name, each in found.items()}


def computation(
    name: str, function: Callable[..., Any], args: Sequence[Any]
) -> Callable[[Sequence[Any]], list[Any]] | None:
    """From other values of its inputs. It keeps none of the script's tensors."""
    if is_random(name) or _kind(name):
        return None
    if isinstance(function, OpFunc):
        # It is not for use after its dispatch.
        function = functools.partial(_call_by_name, name)
    blank, types = _emptied(args), [each.dtype for each in tensors.tensors_in(args)]

    def compute(values: Sequence[Any]) -> list[Any]:
        with tensors.unseen(), _DisableMsDispatchMode():
            given = (
                tensors.from_array(v, t) if isinstance(v, np.ndarray) else v
                for v, t in zip(values, types, strict=True)
            )
            result = function(*_filled(blank, given))
            # Or else an error would be raised later, in the script.
            api._pynative_executor.sync()
        return tensors.tensors_in(result)

    return compute


def _call_by_name(name: str, *args: Any) -> Any:
    if args and isinstance(args[0], Primitive):
        return api._pynative_executor.run_op_async(*args)
    [function] = (
        each for each in getattr(gen_ops_prim, name).__call__.__code__.co_names if "pyboost" in each
    )
    return getattr(gen_ops_prim, function)(Primitive(name), list(args))


def _emptied(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_emptied, value))
    return _HOLE if isinstance(value, TensorPy) else value


def _filled(value: Any, given: Iterator[Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_filled(each, given) for each in value])
    return next(given) if value is _HOLE else value

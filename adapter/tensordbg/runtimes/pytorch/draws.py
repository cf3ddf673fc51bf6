"""While a compiled function runs for its nodes, its random ops draw the numbers that Inductor's would.

Inductor takes one seed from the generator for each op, and makes element `i` from block `i` of Philox.
"""

import math
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
import torch

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.pytorch import ops, tensors

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 0xFFFFFFFF


def as_compiled(
    engine: Engine, op: ops.Op, arguments: dict[str, Any], caller: FrameType
) -> Callable[..., Any] | None:
    """What to call in place of a random op, if anything."""
    given = arguments.get("self", torch.empty(0))
    is_idle = "dropout_p" in op.parameters and not arguments.get("dropout_p")
    if is_idle or arguments.get("generator") is not None or torch._inductor.config.fallback_random:
        return None
    device = torch.device(arguments.get("device") or given.device)
    code = caller.f_code
    is_dropout = op.name == "bernoulli_" and not {"bernoulli_", "feature_dropout", "alpha_dropout"} & set(
        code.co_names
    )
    kind = "dropout" if is_dropout else op.name.removesuffix("_like")
    if device.type != "cpu" or kind not in ("dropout", "rand", "randn"):
        engine.say_once(
            f"While a compiled function is stepped, {op.name} on {device} may draw other numbers."
        )
        return None

    def draw(*args: Any, **kwargs: Any) -> Any:
        with tensors.unseen():
            if kind == "dropout":
                return given.copy_(_draw("rand", given.shape) > 1 - arguments.get("p", 0.5))
            result = getattr(torch.ops.aten, op.name.replace(kind, "empty"))(*args, **kwargs)
            return result.copy_(_draw(kind, result.shape))

    return draw


def _draw(kind: str, shape: tuple[int, ...]) -> Any:
    seed = int(torch.randint(-(2**63), 2**63 - 1, (1,)))
    first, second = map(_uniform, _philox(seed & _LOW, math.prod(shape))[:2])
    if kind == "randn":
        first = np.sqrt(-2 * np.log(1 - first, dtype=np.float64)) * np.cos(
            2 * np.pi * (1 - second).astype(np.float64)
        )
    return torch.from_numpy(first.astype(np.float32)).reshape(shape)


def _philox(seed: int, count: int) -> list[Any]:
    """The four words of each of the first blocks of Philox 4x32 with 10 rounds."""
    words: list[Any] = [np.arange(count, dtype=np.uint64), *[np.zeros(count, np.uint64)] * 3]
    for turn in range(10):
        keys = [
            np.uint64((start + turn * step) & _LOW) for start, step in zip((seed, 0), _KEY_STEPS, strict=True)
        ]
        a, b = words[0] * np.uint64(_MULTIPLIERS[0]), words[2] * np.uint64(_MULTIPLIERS[1])
        words = [(b >> 32) ^ words[1] ^ keys[0], b & _LOW, (a >> 32) ^ words[3] ^ keys[1], a & _LOW]
    return words


def _uniform(words: Any) -> Any:
    return (words & 0x7FFFFFFF).astype(np.float32) * np.float32(4.6566127342e-10)

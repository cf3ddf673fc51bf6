"""A CUDA graph of the script's runs its kernels with no ops, so nothing in it can be seen."""

import sys
from typing import Any

import torch

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.patching import replaces
from tensordbg.runtimes.pytorch import memory, runs, tensors


def install(engine: Engine) -> None:
    replay = torch.cuda.CUDAGraph.replay

    def before_replay() -> None:
        if engine.checks.is_on or engine.checks.by_node.is_on:
            engine.checks.cannot_watch(
                "The ops of a CUDA graph that the script has captured are not checked."
            )
        if engine.needs_eager_nodes:
            engine.say_once("Cannot stop at the nodes inside a CUDA graph that the script has captured.")
            with tensors.unseen():
                memory.before_unknown_writes()

    @replaces(torch.cuda.CUDAGraph, "replay")
    def say_and_replay(self: Any) -> None:
        # Those of `torch.compile` are seen as compiled code.
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("torch._inductor"):
            engine.stop_guard.call(before_replay)
        replay(self)

    runs.never_compile(say_and_replay)

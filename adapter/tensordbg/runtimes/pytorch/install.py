"""Hooks PyTorch. Each part names the private functions that it replaces."""

import os

import torch

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.pytorch import mode, nodes, runs
from tensordbg.runtimes.pytorch.framework import PyTorch


def install(engine: Engine) -> None:
    engine.positions.hide(os.path.dirname(torch.__file__))
    engine.frameworks.add(PyTorch(engine))
    mode.install(engine, nodes.Nodes(engine).run)
    runs.install(engine)

"""Hooks PyTorch. Each part names the private functions that it replaces."""

import os

import torch

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.pytorch import mode, nodes, runs
from tensordbg.runtimes.pytorch.framework import PyTorch


def install(engine: Engine) -> None:
    engine.positions.hide(os.path.dirname(torch.__file__))
    engine.frameworks.add(PyTorch(engine))
    reporter = nodes.Nodes(engine)
    mode.install(engine, reporter.run, reporter.sketch)
    runs.install(engine, reporter.keep_gradients)

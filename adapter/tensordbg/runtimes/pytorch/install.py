"""Hooks PyTorch. Each part names the private functions that it replaces."""

import os

import torch

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.pytorch import cuda_graphs, mode, nodes, runs
from tensordbg.runtimes.pytorch.checking import cuts, eager, harms, records
from tensordbg.runtimes.pytorch.framework import PyTorch


def install(engine: Engine) -> None:
    engine.positions.hide(os.path.dirname(torch.__file__))
    engine.frameworks.add(PyTorch(engine))
    reporter = nodes.Nodes(engine)
    recorder = records.recorder_of(engine)
    mode.install(engine, reporter.run, eager.new_kernel(engine, recorder, reporter.sketch))
    runs.install(engine, reporter.keep_gradients)
    harms.install(engine, recorder)
    cuts.install(engine)
    cuda_graphs.install(engine)

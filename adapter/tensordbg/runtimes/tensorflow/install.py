"""Hooks TensorFlow. Each part names the private functions that it replaces."""

import os

import tensorflow as tf
from tensorflow.python.util import traceback_utils

from tensordbg.engine.engine import Engine
from tensordbg.runtimes.tensorflow import (
    autograph,
    building,
    eager,
    functions,
    gradients,
    open_sessions,
    sessions,
)
from tensordbg.runtimes.tensorflow.checking import pipelines
from tensordbg.runtimes.tensorflow.data import iterators
from tensordbg.runtimes.tensorflow.distribute import reductions, threads
from tensordbg.runtimes.tensorflow.framework import TensorFlow
from tensordbg.runtimes.tensorflow.health import objectives


def install(engine: Engine) -> None:
    engine.positions.hide(os.path.dirname(tf.__file__))
    # TensorFlow leaves its own frames out of tracebacks, and our hooks stand among them.
    traceback_utils._EXCLUDED_PATHS += (os.path.dirname(os.path.dirname(__file__)),)
    engine.frameworks.add(TensorFlow(engine))
    for part in (
        building,
        autograph,
        gradients,
        open_sessions,
        sessions,
        functions,
        eager,
        pipelines,
        objectives,
        iterators,
        threads,
        reductions,
    ):
        part.install(engine)

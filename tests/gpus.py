"""Tests that need a GPU skip without one. Only a machine with NVIDIA's driver starts a framework to ask."""

import functools
import os
import subprocess

import pytest

needs_gpu = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="There is no GPU")
_QUESTIONS = {
    "tensorflow": "import tensorflow as tf; print(bool(tf.config.list_physical_devices('GPU')))",
    "pytorch": "import torch; print(torch.cuda.is_available())",
    "jax": "import jax; print(jax.default_backend() == 'gpu')",
}
# So that several processes can share it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


@functools.cache
def _sees_gpu(python, framework):
    return subprocess.check_output([python, "-c", _QUESTIONS[framework]], text=True).split()[-1] == "True"


def skip_without_gpu(python, framework):
    if not _sees_gpu(python, framework):
        pytest.skip(f"{framework} sees no GPU")

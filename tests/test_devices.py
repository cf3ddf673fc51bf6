"""Tensors that are summarised where they are. The reductions run on the CPU too; the rest needs a GPU."""

import importlib
import math

import numpy as np
import pytest

from gpus import needs_gpu, skip_without_gpu
from tensordbg.tensors import device
from tensordbg.tensors.statistics import histogram, measure
from tensordbg.tensors.text import summary
from tensordbg.tensors.view import view_of_array

FRAMEWORKS = {
    "tensorflow": ("tensorflow.framework", "tensorflow", "constant"),
    "pytorch": ("pytorch.tensors", "torch", "from_numpy"),
    "jax": ("jax.framework", "jax.numpy", "asarray"),
}


def arrays():
    random = np.random.default_rng(0)
    troubled = random.normal(3, 2, (7, 300, 40)).astype("float32")
    troubled.flat[random.choice(troubled.size, 90, replace=False)] = [
        np.nan,
        np.inf,
        -np.inf,
        0,
        0,
        np.nan,
    ] * 15
    troubled[2] = np.nan
    yield troubled
    yield (random.uniform(-1, 1, 80_000) * 3e38).astype("float32")
    yield random.normal(size=(2, 40_000)).astype("float16")
    yield random.integers(2**30, 2**30 + 9, (300, 300)).astype("int32")
    yield random.integers(-128, 128, (300, 300)).astype("int8")
    yield random.random((300, 300)) < 0.2
    yield np.where(random.random(70_000) < 0.1, np.nan, random.normal(size=70_000) * (1 + 2j)).astype(
        "complex64"
    )


@pytest.mark.xdist_group("frameworks in the test process")
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_reduces_to_what_numpy_does_and_copies_little(framework, monkeypatch):
    runtime, module, convert = FRAMEWORKS[framework]
    library = importlib.import_module(f"tensordbg.runtimes.{runtime}").LIBRARY
    copied = []

    def to_host(tensor):
        copied.append(math.prod(tensor.shape))
        return library.to_host(tensor)

    counting = device.Library(library.xp, to_host, library.widen, library.gather, library.unseen)
    monkeypatch.setattr(device, "PIECE", 10_000)
    for array in arrays():
        there = counting.elements(getattr(importlib.import_module(module), convert)(array), array.dtype.name)
        expected, found = measure(array), measure(there)
        for name in ("size", "nan", "positive_inf", "negative_inf", "zeros"):
            assert getattr(found, name) == getattr(expected, name), (name, array.dtype)
        for name in ("minimum", "maximum", "deviation"):
            assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-5), (
                name,
                array.dtype,
            )
        assert found.mean == pytest.approx(expected.mean, abs=1e-5 * expected.deviation)
        assert sum(histogram(there, found)) == sum(histogram(array, expected))
        assert summary(view_of_array(there)) == summary(view_of_array(array))
        np.testing.assert_array_equal(there[1:2], array[1:2])
    assert 0 < max(copied) <= device.MOST_COPIED


GPU = {
    "tensorflow": (
        "import tensorflow as tf",
        """
        w = tf.Variable(tf.ones((4096, 4096)))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(w * 2))
        tape.gradient(loss, w)
        """,
        "GPU:0",
    ),
    "pytorch": (
        "import torch",
        """
        w = torch.ones(4096, 4096, device="cuda", requires_grad=True)
        loss = torch.sin(w * 2).sum()
        loss.backward()
        """,
        "cuda:0",
    ),
    "jax": (
        "import jax",
        """
        loss = lambda w: jax.numpy.sin(w * 2).sum()
        jax.jit(jax.grad(loss))(jax.numpy.ones((4096, 4096)))
        """,
        "cuda:0",
    ),
}


@needs_gpu
@pytest.mark.parametrize("framework", GPU)
def test_a_gradient_node_on_a_gpu(debug, python, write, framework):
    skip_without_gpu(python, framework)
    header, body, name = GPU[framework]
    script = write(f"{header}\nif True:{body}\ndone = True")
    d = debug(script, nodes=["op:[Cc]os"])
    assert d.stop()["line"] == d.frames[1]["line"] == script.line("loss = ")
    assert d.frames[-1]["name"] == "<module>"
    assert d.text("inputs[0]") == f"f32[4096,4096] all 2 {name}"
    assert d.text("out", frame=1).startswith("f32[4096,4096] all 0.90929")
    d.finish()


@needs_gpu
def test_a_python_stop_in_the_backward_pass_on_a_gpu(debug, python, write):
    skip_without_gpu(python, "pytorch")
    script = write("""
        import torch

        def hook(gradient):
            return gradient * 2  # @hook

        w = torch.ones(2, device="cuda", requires_grad=True)
        h = w.exp()
        h.register_hook(hook)
        h.sum().backward()
    """)
    d = debug(script, "hook")
    assert (d.stop()["name"], d.text("gradient")) == ("hook", "f32[2] [1.0, 1.0] cuda:0")
    assert d.go("stepIn")["name"] == "gradients/ExpBackward0/mul (mul) f32[2]"
    d.finish()

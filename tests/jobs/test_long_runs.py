"""Memory over 100,000 steps under F5, with the default checks and the index."""

import pytest

STEPS = {
    "pytorch": """
        import torch

        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
        optimizer = torch.optim.Adam(model.parameters())
        mask = torch.tensor([0, 0, 0, -torch.inf])

        def train():
            optimizer.zero_grad()
            loss = torch.softmax(model(torch.rand(4, 8)) + mask, 1).square().mean()
            loss.backward()
            optimizer.step()
            return loss.item()
    """,
    "jax": """
        import jax, jax.numpy as jnp

        update = jax.jit(lambda w: w - 0.1 * jax.grad(lambda w: jnp.tanh(w @ w).var())(w), donate_argnums=0)
        state = [jnp.eye(8)]

        def train():
            state[0] = update(state[0])
            return float(state[0].sum())
    """,
    "tensorflow": """
        import tensorflow as tf

        w = tf.Variable(tf.eye(8))

        @tf.function
        def update():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.tanh(tf.random.normal((4, 8)) @ w) ** 2)
            w.assign_sub(0.1 * tape.gradient(loss, w))
            return loss

        def train():
            return float(update())
    """,
}
LOOP = """
        import gc, sys, psutil

        for step in range(1, 100_001):
            train()
            if step % 10_000 == 0:
                gc.collect()
                family = [psutil.Process(), *psutil.Process().parents()[:3]]
                print(sys.getallocatedblocks(), *(each.memory_info().rss for each in family), flush=True)
"""


@pytest.mark.long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("framework", STEPS)
def test_memory_is_flat(debug, write, framework):
    d = debug(write(STEPS[framework] + LOOP))
    while d.stdout.count("\n") < 10:
        d.event("output")
    d.finish()
    first, *_, last = ([*map(int, line.split())] for line in d.stdout.splitlines())
    blocks, *resident = (after - before for before, after in zip(first, last, strict=True))
    print(
        f"From step 10,000 on: {blocks} more blocks, and {resident} more bytes in the script and the adapters"
    )
    # One block or 100 bytes for each step would be far beyond these.
    assert blocks < 5000 and max(resident) < 8 << 20

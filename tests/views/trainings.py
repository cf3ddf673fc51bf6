"""One small training, written in each way that people train; and its figures, worked out in NumPy."""

import numpy as np

STEPS, RATE = 4, 0.1
DATA = f"""
import hashlib
import numpy as np
STEPS, RATE = {STEPS}, {RATE}
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(8, 4)).astype("f4"), rng.normal(size=(8, 1)).astype("f4")
X[:, 0] = 0
A, B = rng.normal(size=(4, 6)).astype("f4"), rng.normal(size=(6, 1)).astype("f4")
A[0, :2] = 0
"""
LOOP = """
for way in WAYS:
    for is_measured in (False, True):
        name = way.__name__
        weights = way()  # @train
        print(name, hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in weights)).hexdigest())
print("done")  # @end
"""


def expected():
    """For each step: the loss, and the figures of the two matrices."""
    exec(DATA, given := {})
    x, y, a, b = (given[name].astype(np.float64) for name in "XYAB")
    for _ in range(STEPS):
        hidden = np.tanh(x @ a)
        error = hidden @ b - y
        slope = 2 * error / error.size
        slopes = [x.T @ (slope @ b.T * (1 - hidden**2)), hidden.T @ slope]
        new = [w - RATE * g for w, g in zip((a, b), slopes, strict=True)]
        norm = np.linalg.norm
        yield (
            np.mean(error**2),
            [
                [
                    norm(after),
                    norm(g),
                    norm(after - before) / norm(before),
                    np.mean(after == 0),
                    np.mean(g == 0),
                ]
                for before, after, g in zip((a, b), new, slopes, strict=True)
            ],
        )
        a, b = new


PYTORCH = """
import torch

x, y = torch.tensor(X), torch.tensor(Y)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Parameter(torch.tensor(A)), torch.nn.Parameter(torch.tensor(B))

    def forward(self, x):
        return torch.tanh(x @ self.first) @ self.second

def by_hand():
    first, second = (torch.tensor(each, requires_grad=True) for each in (A, B))
    for _ in range(STEPS):
        (torch.tanh(x @ first) @ second - y).square().mean().backward()
        with torch.no_grad():
            for weight in (first, second):
                weight -= RATE * weight.grad
                weight.grad.zero_()
    return first.detach(), second.detach()

def train(step, wrap=lambda model: model, **options):
    model = Net()
    optimizer, forward = torch.optim.SGD(model.parameters(), RATE, **options), wrap(model)
    for _ in range(STEPS):
        optimizer.zero_grad()
        step(optimizer, lambda rows=slice(None): (forward(x[rows]) - y[rows]).square().sum() / 8)
    return model.state_dict().values()

def plain_step(optimizer, loss):
    loss().backward()
    optimizer.step()

def with_optimizer():
    return train(plain_step)

def accumulating():
    def step(optimizer, loss):
        loss(slice(4)).backward()
        loss(slice(4, 8)).backward()
        optimizer.step()
    return train(step)

def with_closure():
    return train(lambda optimizer, loss: optimizer.step(lambda: loss().backward()))

def scaled(**options):
    scaler = torch.amp.GradScaler("cpu")
    def step(optimizer, loss):
        scaler.scale(loss()).backward()
        scaler.step(optimizer)
        scaler.update()
    return train(step, **options)

def scaled_and_fused():
    return scaled(fused=True)

def compiled():
    return train(plain_step, lambda model: torch.compile(model, backend="aot_eager"))

WAYS = [by_hand, with_optimizer, accumulating, with_closure, scaled, scaled_and_fused, compiled]
"""

JAX = """
import jax
import jax.numpy as jnp
import optax

def loss_of(weights):
    return jnp.mean(jnp.square(jnp.tanh(X @ weights["first"]) @ weights["second"] - Y))

def train(step, steps=STEPS):
    weights = {"first": jnp.array(A), "second": jnp.array(B)}
    for _ in range(steps):
        weights = step(weights)
    return weights.values()

def descend(weights, gradient=jax.grad(loss_of)):
    return jax.tree.map(lambda w, g: w - RATE * g, weights, gradient(weights))

def with_optax(weights, gradient=jax.value_and_grad(loss_of)):
    optimizer = optax.sgd(RATE)
    updates, _ = optimizer.update(gradient(weights)[1], optimizer.init(weights))
    return optax.apply_updates(weights, updates)

def by_hand():
    # Its last update shows only at the next gradient.
    return train(descend, STEPS + 1)

def eager():
    return train(with_optax)

jitted_step = jax.jit(with_optax)
# A model may have no weights.
assert jax.jit(lambda x: jax.grad(lambda weights: x.sum())({}))(X) == {}

def jitted():
    return train(jitted_step)

def donating_and_nested():
    def step(weights):
        jax.debug.callback(lambda: print("once"))
        return descend(weights, jax.jit(jax.grad(loss_of)))
    return train(jax.jit(step, donate_argnums=0))

def only_the_gradient_jitted():
    gradient = jax.jit(jax.value_and_grad(loss_of))
    return train(lambda weights: with_optax(weights, gradient))

WAYS = [by_hand, eager, jitted, donating_and_nested, only_the_gradient_jitted]
"""

TENSORFLOW = """
import keras
import tensorflow as tf

v1 = tf.compat.v1

def loss_of(first, second):
    return tf.reduce_mean(tf.square(tf.tanh(X @ first) @ second - Y))

def train(wrap):
    first, second = tf.Variable(A), tf.Variable(B)
    def step():
        with tf.GradientTape() as tape:
            loss = loss_of(first, second)
        for weight, slope in zip((first, second), tape.gradient(loss, [first, second])):
            weight.assign_sub(RATE * slope)
    step = wrap(step)
    for _ in range(STEPS):
        step()
    # This ends the last run of eager code.
    with tf.GradientTape():
        return first, second

def by_hand():
    return train(lambda step: step)

def in_function():
    return train(tf.function)

def under_xla():
    return train(tf.function(jit_compile=True))

def fit(optimizer=None, **options):
    dense = keras.layers.Dense
    layers = [dense(6, "tanh", False, name="first"), dense(1, None, False, name="second")]
    model = keras.Sequential([keras.Input([4]), *layers], name="net")
    model.set_weights([A, B])
    model.compile(optimizer or keras.optimizers.SGD(RATE), "mse", **options)
    model.fit(tf.data.Dataset.from_tensors((X, Y)).repeat(STEPS), verbose=0, shuffle=False)
    return model.get_weights()

def fit_eagerly():
    return fit(run_eagerly=True)

def fit_scaled():
    return fit(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(RATE)))

def in_session(use_resource=True):
    with tf.Graph().as_default(), v1.Session() as session:
        first = v1.Variable(A, name="first", use_resource=use_resource)
        second = v1.Variable(B, name="second", use_resource=use_resource)
        step = v1.train.GradientDescentOptimizer(RATE).minimize(loss_of(first, second))
        session.run(v1.global_variables_initializer())
        for _ in range(STEPS):
            session.run(step)
        return session.run([first, second])

def with_reference_variables():
    return in_session(False)

WAYS = [by_hand, in_function, under_xla, fit, fit_eagerly, fit_scaled, in_session, with_reference_variables]
"""

"""Training steps in JAX, each made from a width."""

import jax
import jax.numpy as jnp


def loss_of(weights, x, key):
    for weight, each in zip(weights, jax.random.split(key, len(weights)), strict=True):
        x = jax.nn.relu(x @ weight) * jax.random.bernoulli(each, 0.9, x.shape) / 0.9
    return jnp.mean(jnp.square(x - 1))


def descend(weights, x, key):
    return jax.tree.map(lambda w, slope: w - 0.001 * slope, weights, jax.grad(loss_of)(weights, x, key))


def training_step(width, update):
    key = jax.random.key(0)
    x, weights = jax.random.normal(key, (width, width)), [0.1 * jax.random.normal(key, (width, width))] * 3

    def step():
        weights[:] = jax.block_until_ready(update(weights, x, key))

    return step


MAKERS = {
    "jax.jit": lambda width: training_step(width, jax.jit(descend)),
    "JAX eager": lambda width: training_step(width, descend),
}


def make(name, width):
    return MAKERS[name](int(width))

"""As `pytorch_models`."""

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.LayerNorm()(x + nn.MultiHeadAttention(4)(x, mask=nn.make_causal_mask(x[..., 0])))
            x = nn.LayerNorm()(x + nn.Dense(128)(nn.relu(nn.Dense(512)(x))))
        return x


class GatedRnn(nn.Module):
    @nn.compact
    def __call__(self, x):
        state, gate, change = x[:, 0], nn.Dense(192), nn.Dense(192)
        for n in range(x.shape[1]):
            both = jnp.concatenate([x[:, n], state], 1)
            state += nn.sigmoid(gate(both)) * (nn.tanh(change(both)) - state)
        return state


def mlp():
    return nn.Sequential([layer for _ in range(3) for layer in (nn.Dense(256), nn.relu)]), (256, 256)


def cnn():
    layers = [layer for _ in range(2) for layer in (nn.Conv(32, (3, 3), padding="VALID"), nn.relu)]
    return nn.Sequential([*layers, lambda x: x.mean((1, 2)), nn.Dense(10)]), (16, 32, 32, 3)


MODELS = {
    "gated RNN": lambda: (GatedRnn(), (64, 8, 192)),
    "MLP": mlp,
    "CNN": cnn,
    "transformer": lambda: (Transformer(), (8, 32, 128)),
}


def own_checker():
    # Set globally, it stops checking cached calls once JAX itself has left a `debug_nans(False)` block.
    jax.debug_nans(True).__enter__()


def make(mode, name, factor):
    (model, (rows, *rest)), key, adam = MODELS[name](), jax.random.key(0), optax.adam(1e-4)
    x = jax.random.normal(key, (rows * int(factor), *rest))
    weights = jax.jit(model.init)(key, x)
    state = [weights, adam.init(weights)]

    def update(weights, moments, x):
        loss, slopes = jax.value_and_grad(lambda w: jnp.mean(jnp.square(model.apply(w, x) - 1)))(weights)
        changes, moments = adam.update(slopes, moments)
        return optax.apply_updates(weights, changes), moments, loss

    if mode != "JAX eager":
        update = jax.jit(update, donate_argnums=(0, 1) if "donat" in mode else ())

    def step():
        state[:] = jax.block_until_ready(update(*state, x))[:2]

    return step

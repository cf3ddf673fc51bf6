"""JAX. Put a breakpoint on the `state = ` line, which is under jit, grad, vmap and scan, and press F5."""

import jax
import jax.numpy as jnp
import optax


def predict(params, sequence):
    def advance(state, value):
        state = jnp.tanh(state @ params["recurrent"] + value * params["input"])
        return state, None

    last, _ = jax.lax.scan(advance, jnp.zeros(8), sequence)
    return last @ params["output"]


def loss_of(params, sequences):
    predicted = jax.vmap(predict, in_axes=(None, 0))(params, sequences)
    error = predicted - sequences.sum(axis=1)
    return jnp.mean(error**2)


@jax.jit
def train(params, moments, sequences):
    loss, gradients = jax.value_and_grad(loss_of)(params, sequences)
    updates, moments = optimizer.update(gradients, moments)
    return optax.apply_updates(params, updates), moments, loss


keys = jax.random.split(jax.random.key(0), 4)
shapes = {"recurrent": (8, 8), "input": (8,), "output": (8,)}
params = {name: 0.3 * jax.random.normal(keys[n], shape) for n, (name, shape) in enumerate(shapes.items())}
sequences = jax.random.uniform(keys[3], (32, 5), minval=-0.5, maxval=0.5)
optimizer = optax.adam(0.02)
moments = optimizer.init(params)
for step in range(100):
    params, moments, loss = train(params, moments, sequences)
    if step % 20 == 0:
        print(f"step {step}: loss {loss:.3f}")
print(f"final loss {loss:.3f}")

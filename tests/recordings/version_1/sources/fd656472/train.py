import jax
import jax.numpy as jnp


@jax.jit
def loss_of(x, step):
    gaps = x - step
    logs = jnp.log(gaps)
    return logs.sum()


x = jnp.array([2.0, 4.0])
for step in (0.0, 1.0, 2.0):
    loss_of(x, step)

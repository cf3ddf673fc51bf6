"""Healthy: `where` discards the log of zero, and the caller receives top-k logits masked with -inf."""

import jax
import jax.numpy as jnp


@jax.jit
def describe(p, logits):
    entropy = -jnp.sum(jnp.where(p > 0, p * jnp.log(p), 0.0))
    kept = jnp.where(logits >= jnp.sort(logits)[-2], logits, -jnp.inf)
    return entropy + jnp.var(logits), kept


score, kept = describe(jnp.array([0.5, 0.0, 0.5]), jnp.array([1.0, 3.0, 2.0]))
print(float(score))

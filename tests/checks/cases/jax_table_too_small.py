"""Token ids run past the end of the table, and JAX clamps them without a word."""

import jax
import jax.numpy as jnp


@jax.jit
def embed(table, tokens):
    vectors = table[tokens]  # expect: index forward
    return vectors.mean(axis=0)


table = jax.random.normal(jax.random.key(0), (50, 4))
print(float(embed(table, jnp.array([3, 49, -1])).sum()))
print(float(embed(table, jnp.array([3, 72, 11])).sum()))

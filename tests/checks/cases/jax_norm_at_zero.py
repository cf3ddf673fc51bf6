"""Two points coincide, and the length of a zero vector has no derivative."""

import jax
import jax.numpy as jnp


def energy(points):
    edges = points[1:] - points[:-1]
    lengths = jnp.linalg.norm(edges, axis=1)  # expect: nonfinite backward
    return jnp.sum((lengths - 1.0) ** 2)


@jax.jit
def relax(points):
    return points - 0.1 * jax.grad(energy)(points)


points = jnp.array([[0.0, 0.0], [1.0, 0.5], [1.0, 0.5], [3.0, 1.0]])
for _ in range(3):
    points = relax(points)
print(float(energy(points)))

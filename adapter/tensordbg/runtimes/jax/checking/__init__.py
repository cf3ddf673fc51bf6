"""The checks in JAX: each jitted call is looked at, and one that gave NaN or Inf is interpreted."""

"""JAX: each equation is tagged with the line that made it, and a jaxpr is interpreted for its values."""

"""PyTorch: a dispatch mode sees every op, and is in place only while something waits for a node."""

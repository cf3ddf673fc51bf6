"""Training steps for the health view. A step is a gradient of a number, and what becomes of its variables."""

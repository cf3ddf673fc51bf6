"""The `nonfinite` check."""

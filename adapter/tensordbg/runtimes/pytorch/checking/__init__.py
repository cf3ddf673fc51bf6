"""The `nonfinite` and `overwrite` checks. Eager Python cannot be replayed, so each op is looked at."""

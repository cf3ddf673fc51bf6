"""Writing a recording while the script runs."""

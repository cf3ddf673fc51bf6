"""A debugger for the computation graphs of machine-learning frameworks."""

__version__ = "0.1.0"

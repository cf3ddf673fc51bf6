"""The engine inside a process that debugpy is debugging."""

"""The user's machine: its interpreters and editors."""

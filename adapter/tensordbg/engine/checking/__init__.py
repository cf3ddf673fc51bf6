"""Runs the checks on a live script, and stops at what they find."""

"""Fills the source index: each distinct graph is observed once, and stops add their values."""

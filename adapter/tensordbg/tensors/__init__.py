"""Summaries, slices and text for any array. Knows no framework."""

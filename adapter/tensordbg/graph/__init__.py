"""Nodes, sites and runs: plain data."""

"""Compiles the Python in a run's calls."""

"""Compiles the shell commands in a run's calls."""

"""Scores candidate memories against a task and selects those to serve."""

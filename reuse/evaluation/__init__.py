"""Evaluates a bank on held-out tasks."""

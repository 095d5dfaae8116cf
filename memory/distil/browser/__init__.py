"""Compiles runs that act in a browser."""

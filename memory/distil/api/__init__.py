"""Compiles runs that call APIs."""

"""Finds values in a task and assigns them to a procedure's slots."""

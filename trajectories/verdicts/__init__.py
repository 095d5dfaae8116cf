"""Decides and updates the status of stored runs."""

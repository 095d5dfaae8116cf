"""Edits, corrections, merges and splits of memories."""

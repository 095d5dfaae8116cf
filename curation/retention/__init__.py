"""Archiving, purging and retention policies."""

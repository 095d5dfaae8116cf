"""Detects values of earlier runs in notes."""

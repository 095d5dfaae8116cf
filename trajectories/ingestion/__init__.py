"""Stores incoming runs, spans and labels."""

"""Merges the procedures of several runs into one memory and applies curators' edits."""

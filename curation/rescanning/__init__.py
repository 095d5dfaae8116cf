"""Redacts stored data again: after an upgrade of the rules, and when a longer version of a run reveals a secret."""

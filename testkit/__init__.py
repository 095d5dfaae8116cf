"""Builders and server helpers that `tests` and `bench` share. It imports neither, and is not in the wheel."""

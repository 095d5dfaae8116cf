"""The task hash that assigns runs to held-out sets."""

import hashlib

from trajectories.analysis.language.words import split_words


def hash_task(task: str) -> int:
    """Hash `task`, ignoring case, spacing and punctuation. The result is independent of the bank's contents."""
    return int.from_bytes(hashlib.sha256(" ".join(split_words(task)).encode()).digest()[:8])

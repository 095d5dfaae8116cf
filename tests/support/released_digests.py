import hashlib

from trajectories.redaction.erasing import ValueDigest


def build_released_digest(key, *words):
    """The digest that release 0.1.0 stored for a value with `words`."""
    texts = (" ".join(words), f"opening:{words[0]}")
    digest, opening = (hashlib.blake2s(text.encode(), key=key).hexdigest() for text in texts)
    return ValueDigest(digest, opening[:4], len(words))

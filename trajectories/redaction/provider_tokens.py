"""Finds providers' keys and tokens with the Kingfisher rule set. Scanning never uses the network."""

from collections.abc import Iterator
from functools import cache

from kingfisher_sdk import Rules, Scanner

# The rules expect a token to end at a quote or a space, as in source code. In prose it may also end at these bytes.
_PUNCTUATION = b"\0,()<>[]{}&|*!?"
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))


@cache
def get_scanner() -> Scanner:
    return Scanner(Rules(), base64=False)


def find_provider_tokens(text: bytes) -> Iterator[str]:
    delimited = (
        (text + b" ").translate(_TO_SPACES).replace(b". ", b"  ").replace(b".\n", b" \n").replace(b"\\n", b" \n")
    )
    # `rules.py` handles private keys. Kingfisher's rule would match from a truncated key to the end of the next key.
    for finding in get_scanner().scan(delimited.replace(b"-BEGIN", b" ")):
        # Only the password of a connection URL is secret, and `rules.py` extracts it.
        is_connection_url = "://" in finding.secret and "@" in finding.secret
        if finding.visible and not is_connection_url:
            yield finding.secret

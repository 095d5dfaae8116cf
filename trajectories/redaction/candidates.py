"""Lists the parts of a text that could be a secret of which only the marker is known."""

import re
from urllib.parse import unquote_plus

_WORD = re.compile(r"""[^\s"'`\\]+""")
_QUOTED = re.compile(r""""([^"\n]{1,200})"|'([^'\n]{1,200})'""")
# A value inside a word: after `name=`, `user:` or `-p`, before `@host`, or between non-ASCII characters.
_INNER_VALUES = [re.compile(pattern) for pattern in (r"[=:](.+)", r"[^=:,;&@/<>|()]+", r"^-\w(.+)", r"[!-~]+")]
_EDGE_PUNCTUATION = ".,;:?()[]{}"


def list_candidates(text: str, max_words: int) -> set[str]:
    """Return `text`, its lines and quoted strings, its sequences of up to `max_words` words, and parts of words."""
    candidates = {text, *map(str.strip, text.splitlines()), *map("".join, _QUOTED.findall(text))}
    words = _WORD.findall(text)
    for word_count in range(1, max_words + 1):
        candidates.update(" ".join(words[index : index + word_count]) for index in range(len(words) - word_count + 1))
    for word in set(words):
        if not (word.isascii() and word.isalnum()):
            parts = [part for pattern in _INNER_VALUES for part in pattern.findall(word)]
            candidates.update(parts, map(unquote_plus, parts))
    stripped = {candidate.strip(_EDGE_PUNCTUATION) for candidate in candidates}
    return candidates | stripped | {candidate.strip("!") for candidate in stripped}

"""Finds the texts that may contain a value, so that tracing a value does not search every result of a long run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from trajectories.analysis.language.words import LETTER

# A whole occurrence of a value has each of the value's tokens as a token.
_TOKEN = re.compile(rf"{LETTER}+")


class SourceIndex:
    def __init__(self, normalized_texts: Iterable[str]) -> None:
        self._indexes_by_token: dict[str, list[int]] = defaultdict(list)
        self._text_count = 0
        for index, text in enumerate(normalized_texts):
            self._text_count += 1
            for token in {match[0] for match in _TOKEN.finditer(text)}:
                self._indexes_by_token[token].append(index)

    def find_candidates(self, normalized_value: str) -> Sequence[int]:
        """Return the ascending indexes of the texts that have the rarest token of `normalized_value`."""
        postings: list[Sequence[int]] = [
            self._indexes_by_token.get(token, ()) for token in _TOKEN.findall(normalized_value)
        ]
        return min(postings, key=len, default=range(self._text_count))

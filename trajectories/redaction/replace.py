"""Replaces known secrets with their markers."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

MARKER = re.compile(r"\[secret:[0-9a-f]{12}\]")
_JSON_START = re.compile(r'\s*[{\["]')
_JSON_SCALAR = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d[\d.eE+-]*+')
# An escape sequence or a short option, which ends in a letter or digit but is not part of the next word.
_WORD_PREFIX = re.compile(rb"(?:\\[nt]|-[pPwa]|%(?:25)?[0-9A-F]{2}|\x1b\[[\d;]*m)\Z")
# A shorter secret is replaced only as a whole word, since it may occur inside other words by chance.
_MIN_SUBSTRING_MATCH_BYTES = 8


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def parse_json(text: str) -> Any:
    """Decode `text` as a JSON object, list or string. Return None if it is none of these."""
    if not _JSON_START.match(text):
        return None
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None


class SecretReplacer:
    def __init__(self, markers: Mapping[str, str]) -> None:
        self._markers = [marker.encode() for marker in markers.values()]
        # The default, a DFA, takes quadratic time to build for a long and repetitive secret.
        self._secrets = BytesAhoCorasick(
            [encode_text(text) for text in markers], MatchKind.LeftmostLongest, Implementation.ContiguousNFA
        )

    def replace_value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.replace_text(value)
        if isinstance(value, dict):
            return {self.replace_value(name): self.replace_value(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.replace_value(item) for item in value]
        if type(value) is int and MARKER.fullmatch(marker := self._replace_outside_markers(str(value))):
            return marker
        return value

    def replace_text(self, text: str) -> str:
        replaced = self._replace_outside_markers(text)
        if (replaced == text and "\\" not in text) or parse_json(text) is None:
            return replaced
        return _JSON_SCALAR.sub(self._replace_json_scalar, text)

    def _replace_json_scalar(self, match: re.Match[str]) -> str:
        """Replace within one JSON scalar. This handles escapes and preserves the document's formatting and validity."""
        raw_text = match.group()
        if not raw_text.startswith('"'):
            return f'"{marker}"' if MARKER.fullmatch(marker := self._replace_outside_markers(raw_text)) else raw_text
        value = json.loads(raw_text)
        replaced = self.replace_text(value)
        return raw_text if replaced == value else json.dumps(replaced, ensure_ascii=raw_text.isascii())

    def _replace_outside_markers(self, text: str) -> str:
        if "[secret:" not in text:
            return self._replace_segment(text)
        segments = zip(MARKER.split(text), [*MARKER.findall(text), ""], strict=True)
        return "".join(self._replace_segment(segment) + marker for segment, marker in segments)

    def _replace_segment(self, text: str) -> str:
        data = encode_text(text)
        segments, position = [], 0
        for index, start, end in self._secrets.find_matches_as_indexes(data):
            if end - start >= _MIN_SUBSTRING_MATCH_BYTES or _is_whole_word(data, start, end):
                segments += [data[position:start], self._markers[index]]
                position = end
        return b"".join([*segments, data[position:]]).decode(errors="surrogatepass") if segments else text


def _is_whole_word(data: bytes, start: int, end: int) -> bool:
    starts_word = not data[max(start - 1, 0) : start].isalnum() or bool(
        _WORD_PREFIX.search(data, max(start - 12, 0), start)
    )
    ends_word = not data[end : end + 1].isalnum()
    return starts_word and ends_word

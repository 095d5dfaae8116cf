"""The types and helpers that the text rules share."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import re2

# No rule matches across this, so many texts can be joined and scanned once.
TEXT_SEPARATOR = "\n\0\n"
# (the secret's raw text, its decoded value)
type SecretMatch = tuple[str, str]
type Matches = Iterable[Any]
# An RE2 pattern, and a function that extracts secrets from the text and the pattern's matches in it.
type TextRule = tuple[str, Callable[[bytes, Matches], Iterator[SecretMatch]]]


def create_re2_options(longest_match: bool = False) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 32 << 20
    options.longest_match = longest_match
    return options


def compile_pattern(pattern: str, longest_match: bool = False) -> Any:
    return re2.compile(pattern.encode(), create_re2_options(longest_match))


def decode_text(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:  # a byte pattern ended inside a character
        return data.decode(errors="ignore")


def iter_lines(text: bytes, start: int) -> Iterator[tuple[str, int]]:
    """Yield each line from offset `start`, with the offset of the next line."""
    while start < len(text):
        end = text.find(b"\n", start) + 1 or len(text)
        yield decode_text(text[start:end]).rstrip("\r\n"), end
        start = end


def find_line_start(text: bytes, offset: int, min_offset: int) -> int:
    """`min_offset` is the end of the text already processed, which keeps repeated calls linear."""
    return text.rfind(b"\n", min_offset, offset) + 1 or min_offset


def strip_quotes(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'`" else value

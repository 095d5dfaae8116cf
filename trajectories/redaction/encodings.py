"""Decodes text that hides a name or a secret from the rules, and lists the encoded spellings of a secret."""

import base64
import html
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from trajectories.redaction.matches import TEXT_SEPARATOR, compile_pattern, decode_text
from trajectories.redaction.replace import encode_text

# The Base64 of text starts with one of these, which excludes most names, paths and hashes.
_BASE64_START = r"(?:[I-Za-f][0-3A-HQ-Xg-nw-z]|[4-7][4-9I-Za-v]|0[JKLY]|G1)"
_BASE64 = compile_pattern(rf"[^\w+/]{_BASE64_START}(?:[A-Za-z0-9+/]{{14,}}={{0,2}}|[A-Za-z0-9+/]{{8,}}={{1,2}})")
_ESCAPE = compile_pattern(r"%[0-57CDE][\dA-Fa-f]|&(?:amp;)?(?:quot|[lg]t|#34|#39|#x27);|\x1b\[|\\(?:u001b|x1b|033)\[")
_SEPARATOR_BYTES = TEXT_SEPARATOR.encode()
_ANSI_CODE = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033)\[[\d;]*[A-Za-z]")
# Characters that JavaScript's `encodeURIComponent` does not escape.
_JAVASCRIPT_SAFE_CHARACTERS = "!*'()"


def decode_base64(encoded: str) -> str:
    """Return "" unless `encoded` is the Base64 of printable UTF-8 text."""
    try:
        text = _decode_escapes(base64.b64decode(encoded + "==").decode())
    except ValueError:
        return ""
    return text if "".join(text.split()).isprintable() else ""


def find_base64_texts(data: bytes) -> dict[str, str]:
    """Return the decoded text of each Base64 word in `data`, by that word."""
    words = {match.group()[1:].decode() for match in _BASE64.finditer(b" " + data)}
    return {word: text for word in sorted(words) if (text := decode_base64(word))}


def find_escaped_texts(data: bytes) -> Iterator[str]:
    """Yield the decoded form of each line with percent-encoding, and of each text with HTML entities or ANSI codes."""
    position = 0
    while match := _ESCAPE.search(data, position):
        delimiter = b"\n" if match.group().startswith(b"%") else _SEPARATOR_BYTES
        start = max(data.rfind(delimiter, position, match.start()), position)
        end = data.find(delimiter, match.start())
        position = len(data) if end < 0 else end
        yield _decode_escapes(decode_text(data[start:position])).strip("\n\0")


def _decode_escapes(text: str) -> str:
    """Decodes two layers, as in a URL inside a query string."""
    return _ANSI_CODE.sub("", html.unescape(html.unescape(unquote(unquote(text)))))


def list_spellings(secret: str) -> set[str]:
    """Return `secret` as it is written in plain text, URLs, forms, HTML and JSON strings."""
    if secret.isascii() and secret.isalnum():
        return {secret}
    url_spellings = {quote(encode_text(secret), safe=safe) for safe in ("", "/", _JAVASCRIPT_SAFE_CHARACTERS)}
    return {
        secret,
        html.escape(secret),
        json.dumps(secret)[1:-1],
        *url_spellings,
        *(spelling.replace("%20", "+") for spelling in url_spellings),
        *(spelling.replace("%", "%25") for spelling in url_spellings),
    }

"""Decodes nested escapes, terminal codes and base64, and maps offsets in the result back to the original text."""

import base64
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from html.entities import html5
from typing import NamedTuple

# Stands for a "+" in URL-encoded text, where it may be a space. NFKC normalization turns it back into "+".
FORM_PLUS = "\uff0b"
# Each layer is a pass over the text, so this keeps the cost linear.
_MAX_LAYERS = 24

_UTF8_SEQUENCE = "@[cd]H@[89ab]H|@eH(?:@[89ab]H){2}|@f[0-4](?:@[89ab]H){3}|@HH".replace("H", "[0-9a-f]")
_ESCAPE = re.compile(
    r"(?=[%\\&+])(?:"
    rf"(?P<bytes>(?i:{_UTF8_SEQUENCE.replace('@', '%')}|{_UTF8_SEQUENCE.replace('@', r'\\x')}))"
    r"|(?P<utf16>(?i:\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[\\%]u[0-9a-f]{4}))"
    r"|(?P<escape_key>\\(?:033|e(?=\[)))"
    r"|\\(?P<character>[nrt\\/\"'@.+-])"
    r"|&#(?:(?P<decimal>[0-9]{1,7})|[xX](?P<hexadecimal>[0-9a-fA-F]{1,6}));"
    r"|&(?P<entity>[A-Za-z][A-Za-z0-9]{1,31};)"
    r"|(?P<plus>\+)(?=[^\s%\"]{0,254}%[0-9a-fA-F]{2})"
    r")"
)
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
# Colour codes, also without their ESC, and zero-width characters take no space on a screen. A cursor movement does.
_TERMINAL_CODE = re.compile(
    r"(?P<invisible>(?:\x1b|\^\[)(?:\[[0-9;:]{0,64}[mK]|\(B)|\[[0-9][0-9;]{0,32}m(?!\])|[\xad\u200b\u2060\ufeff])"
    r"|\x1b\[[0-9;?]{0,32}[A-Za-z]"
)

_BASE64_CHARACTER = rf"[A-Za-z0-9+{FORM_PLUS}/_-]"
# A plain word, or a path of them, is skipped without an attempt to decode it.
_BASE64_TOKEN = re.compile(
    rf"(?<!{_BASE64_CHARACTER})(?![A-Z]?[a-z/_-]*+(?!{_BASE64_CHARACTER}|=))"
    rf"(?:{_BASE64_CHARACTER}{{60,76}}+\r?\n(?={_BASE64_CHARACTER}))*+{_BASE64_CHARACTER}++={{0,2}}"
)
# Base64 shares these characters with the text around it. A token that does not decode is split at each in turn.
_BASE64_SPLITTERS = tuple(
    re.compile(pattern) for pattern in (r"(?s).+(?=\n)|.+", r"[^\r\n]+", r"[^/]+", rf"[^+{FORM_PLUS}]+", r"[^_-]+")
)
_MIN_BASE64_LENGTH = 4
_MAX_JOINED_PARTS = 5
_TO_STANDARD_ALPHABET = str.maketrans(f"-_{FORM_PLUS}", "+/+", "\r\n=")


class _Layer(NamedTuple):
    """The spans that one decoding pass replaced, before and after."""

    source_spans: list[tuple[int, int]]
    decoded_starts: list[int]
    decoded_ends: list[int]

    def get_source_span(self, offset: int) -> tuple[int, int]:
        """Return the source span of the decoded character at `offset`."""
        index = bisect_right(self.decoded_starts, offset) - 1
        if index >= 0:
            if offset < self.decoded_ends[index]:
                return self.source_spans[index]
            offset += self.source_spans[index][1] - self.decoded_ends[index]
        return offset, offset + 1


def decode_text(text: str) -> str:
    """Return `text` with URL, backslash and HTML escapes decoded repeatedly, and terminal codes removed."""
    return _decode_layers(text, lambda pattern, decode_match, source: pattern.sub(decode_match, source))


def map_to_source(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Convert non-empty `spans` of `decode_text(text)` to spans of `text`."""
    layers: list[_Layer] = []

    def record_layer(pattern: re.Pattern[str], decode_match: Callable[[re.Match[str]], str], source: str) -> str:
        layer, shift = _Layer([], [], []), 0
        for match in pattern.finditer(source):
            if (decoded := decode_match(match)) != match[0]:
                layer.source_spans.append(match.span())
                layer.decoded_starts.append(match.start() + shift)
                shift += len(decoded) - len(match[0])
                layer.decoded_ends.append(match.end() + shift)
        layers.append(layer)
        return pattern.sub(decode_match, source)

    _decode_layers(text, record_layer)
    for layer in reversed(layers):
        spans = [(layer.get_source_span(start)[0], layer.get_source_span(end - 1)[1]) for start, end in spans]
    return spans


def _decode_layers(text: str, substitute: Callable[[re.Pattern[str], Callable[[re.Match[str]], str], str], str]) -> str:
    for _ in range(_MAX_LAYERS):
        decoded = substitute(_ESCAPE, _decode_escape, text)
        # Terminal codes come last, because part of one may still be escaped.
        if decoded == text and (decoded := substitute(_TERMINAL_CODE, _decode_terminal_code, text)) == text:
            break
        text = decoded
    return text


def _decode_terminal_code(match: re.Match[str]) -> str:
    return "" if match["invisible"] else " "


def _decode_escape(match: re.Match[str]) -> str:
    kind = match.lastgroup or ""
    escape = match[kind]
    if kind in ("bytes", "utf16"):
        data = bytes.fromhex(re.sub(r"[\\%xXuU]", "", escape))
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8" if kind == "bytes" else "utf-16-be")
        return data.decode("latin-1") if kind == "bytes" else match[0]
    if kind in ("decimal", "hexadecimal"):
        code_point = int(escape, 10 if kind == "decimal" else 16)
        return chr(code_point) if code_point <= 0x10FFFF else match[0]
    if kind == "entity":
        return html5.get(escape, match[0])
    if kind == "character":
        return _CONTROL_CHARACTERS.get(escape, escape)
    return FORM_PLUS if kind == "plus" else "\x1b"


def iter_base64_texts(text: str) -> Iterator[tuple[int, int, str]]:
    """Yield (start, end, decoded text) for each token of `text` that is UTF-8 in standard or URL-safe base64."""
    for token in _BASE64_TOKEN.finditer(text):
        yield from _decode_base64_span(text, token.start(), token.end(), 0)


def _decode_base64_span(text: str, start: int, end: int, splitter_index: int) -> Iterator[tuple[int, int, str]]:
    if end - start < _MIN_BASE64_LENGTH:
        return
    if decoded := _decode_base64(text[start:end]):
        yield start, end, decoded
        return
    for index in range(splitter_index, len(_BASE64_SPLITTERS)):
        if (spans := [part.span() for part in _BASE64_SPLITTERS[index].finditer(text, start, end)]) != [(start, end)]:
            yield from _decode_base64_parts(text, spans, index + 1)
            return


def _decode_base64_parts(
    text: str, spans: list[tuple[int, int]], splitter_index: int
) -> Iterator[tuple[int, int, str]]:
    """Adjacent parts are tried together first, since a token in a path may itself contain a slash."""
    position = 0
    for index, (start, end) in enumerate(spans):
        if start < position:
            continue
        # Most binary data and words fail here, at their first two characters.
        may_be_text = "\ufffd" not in _decode_base64(text[start : min(start + 8, spans[-1][1])], errors="replace")[:2]
        for _, joined_end in reversed(spans[index + 1 : index + _MAX_JOINED_PARTS] if may_be_text else []):
            if (decoded := _decode_base64(text[start:joined_end])) and "".join(decoded.split()).isprintable():
                yield start, joined_end, decoded
                position = joined_end
                break
        else:
            yield from _decode_base64_span(text, start, end, splitter_index)


def _decode_base64(token: str, errors: str = "strict") -> str:
    """Return "" if `token` is not UTF-8 in base64."""
    token = token.translate(_TO_STANDARD_ALPHABET)
    try:
        return base64.b64decode(token + "=" * (-len(token) % 4)).decode(errors=errors)
    except ValueError:
        return ""


def encode_base64_like(text: str, original_token: str) -> str:
    """Encode `text` in the base64 alphabet of `original_token`."""
    is_url_safe = "-" in original_token or "_" in original_token
    return base64.b64encode(text.encode(), b"-_" if is_url_safe else None).decode()

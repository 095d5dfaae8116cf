"""Decides whether a span of text is a whole value, part of a longer value, or a word in a sentence."""

import mimetypes
import re

# Two letters are left out, since they may be the country code of a domain.
_FILE_EXTENSIONS = {extension[1:] for extension in mimetypes.MimeTypes().types_map[True] if len(extension) > 3}
_FILE_EXTENSIONS |= {"bak", "jsonl", "log", "tmp", "yaml", "yml"}
_CONTEXT_LENGTH = 40

_LEFT_CONNECTOR = re.compile(r"[^\W_](?:[.@-]|_+)\Z|\b[OoDd]['\u2019]\Z")
_EMAIL_LEFT_CONNECTOR = re.compile(r"[^\W_](?:[.+-]|_+)\Z|\b[OoDd]['\u2019]\Z")
_RIGHT_CONNECTOR = re.compile(r"(?:[.@-]|_+)[^\W_]|\+[\w.-]{1,64}@\w|['\u2019]t\b")
_EMAIL_RIGHT_CONNECTOR = re.compile(r"[.-][^\W_]")
_FILE_EXTENSION = re.compile(r"\.(\w{3,8})\b")
_TOKEN_START = re.compile(r"[\w.+@'-]*\Z")
_TOKEN_END = re.compile(r"(?:[.+@'-]?\w){0,64}")

_WORD_BEFORE = re.compile(r"(?<![\w-])[^\W\d_]+,?\s\Z")
_VALUE_PREFIX = re.compile(r"(?:[/\\=@]|[:=]\s|\s--?[\w-]+\s)\Z")
_WORD_AFTER = re.compile(r"\s[^\W\d_]")


def is_whole_value(text: str, start: int, end: int) -> bool:
    """Whether no punctuation joins `text[start:end]` to another word, as in a longer address, id or host name."""
    is_email = "@" in text[start + 1 : end]
    left_connector = _EMAIL_LEFT_CONNECTOR if is_email else _LEFT_CONNECTOR
    if left_connector.search(text, max(start - _CONTEXT_LENGTH, 0), start):
        return False
    if (extension := _FILE_EXTENSION.match(text, end)) and extension[1].lower() in _FILE_EXTENSIONS:
        return True
    return not (_EMAIL_RIGHT_CONNECTOR if is_email else _RIGHT_CONNECTOR).match(text, end)


def is_in_sentence(text: str, start: int, end: int) -> bool:
    """Whether `text[start:end]` is next to another word, and is not a path segment or the value of a label or flag."""
    context_start = max(start - _CONTEXT_LENGTH, 0)
    if _VALUE_PREFIX.search(text, context_start, start):
        return False
    return bool(_WORD_BEFORE.search(text, context_start, start) or _WORD_AFTER.match(text, end))


def get_enclosing_token(text: str, start: int, end: int) -> str:
    """Return `text[start:end]` with the words that punctuation joins to it."""
    prefix, suffix = _TOKEN_START.search(text, max(start - _CONTEXT_LENGTH, 0), start), _TOKEN_END.match(text, end)
    return text[prefix.start() if prefix else start : suffix.end() if suffix else end].lstrip("'")

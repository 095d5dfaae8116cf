"""Parses a tool result into fields with paths. It accepts JSON, a Python literal or `key: value` lines."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from trajectories.analysis.language.words import is_dictionary_word, make_word_set, split_identifier

MAX_FIELDS = 100_000
_MAX_LITERAL_LENGTH = 1_000_000
_LINE = re.compile(r"^[ \t]*(- )?(?:([^\s:'\"][^:\n]{0,39}):(?: |$))?(.*)$", re.MULTILINE)
_KEY = re.compile(r"[A-Za-z_][A-Za-z_ /-]{0,47}\d?")
_COMPOUND = re.compile(r"([a-z]{3,})(?:code|date|dir|file|hook|id|list|name|path|size|stamp|text|time|type|url|zone)s?")
_JARGON = make_word_set("config configs kwargs params regex stderr stdin stdout")


class ResultField(NamedTuple):
    path: str
    key: str
    text: str
    # Equal for the fields of one object.
    record_id: int


class ParsedResult(NamedTuple):
    fields: list[ResultField]
    # False past MAX_FIELDS, and for a Python literal that is too long to parse. A missing field then proves nothing.
    is_complete: bool


@lru_cache(maxsize=2_000)
def is_field_name(key: str) -> bool:
    """Whether `key` is a field name such as `item_id`, rather than data such as a username or an order number."""
    return bool(_KEY.fullmatch(key)) and all(
        is_term(word) or (len(word) <= 4 and word.title() not in key.split())
        for word in split_identifier(key.rstrip("0123456789"))
    )


def is_term(word: str) -> bool:
    """Whether `word` is a dictionary word or a programming term such as `line2`, `hostname` or `params`."""
    base_word = word[:-1] if word[-1:].isdigit() else word
    compound = _COMPOUND.fullmatch(base_word)
    return is_dictionary_word(base_word) or base_word in _JARGON or bool(compound and is_dictionary_word(compound[1]))


def names_field(path: str) -> bool:
    """Whether the last key of the result path `path` has a word that is not masked."""
    return any(map(str.isalpha, path.rpartition(".")[2]))


def matches_path(pattern: str, path: str) -> bool:
    """Whether `path` fits `pattern`, in which `*` stands for masked words of a key."""
    return pattern == path or ("*" in pattern and names_field(pattern) and bool(_compile_path(pattern).fullmatch(path)))


@lru_cache(maxsize=2_000)
def _compile_path(pattern: str) -> re.Pattern[str]:
    return re.compile(r"[^.\[\]]+".join(map(re.escape, pattern.split("*"))))


def parse_result_fields(result: str) -> list[ResultField]:
    return parse_result(result).fields


def parse_result(result: str) -> ParsedResult:
    text = result.strip()
    parsed = _parse_structure(text)
    iterator = _iter_line_fields(result) if parsed is None else _iter_structure_fields(parsed, "", "", 0)
    fields = list(islice(iterator, MAX_FIELDS))
    is_long_literal = parsed is None and len(text) > _MAX_LITERAL_LENGTH and text[0] + text[-1] in ("{}", "[]")
    return ParsedResult(fields, not is_long_literal and next(iterator, None) is None)


def _parse_structure(text: str) -> Any:
    if not text.startswith(("{", "[")):
        return None
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text) if len(text) <= _MAX_LITERAL_LENGTH else None
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return None


def _iter_structure_fields(value: Any, path: str, key: str, record_id: int) -> Iterator[ResultField]:
    if len(path) > 200:
        return
    if isinstance(value, dict):
        keyed_by_value = _is_keyed_by_value(value)
        for name, item in value.items():
            path_segment = name if isinstance(name, str) and is_field_name(name) and not keyed_by_value else "*"
            item_path = f"{path}.{path_segment}" if path else path_segment
            yield from _iter_structure_fields(item, item_path, path_segment, id(value))
            if path_segment == "*":
                yield ResultField(f"the keys of {path}" if path else "its keys", key, str(name), record_id)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_structure_fields(item, f"{path}[]", key, record_id)
    elif value is not None:
        yield ResultField(path, key, str(value).lower() if isinstance(value, bool) else str(value), record_id)


def _is_keyed_by_value(mapping: dict[Any, Any]) -> bool:
    """Whether the keys of `mapping` are data: its records have the same fields, or contain their own key."""
    records = [item for item in islice(mapping.values(), 3) if isinstance(item, dict)]
    if len(records) < min(3, len(mapping)) or not records:
        return False
    have_same_keys = len(records) > 1 and all(record.keys() == records[0].keys() for record in records)
    return have_same_keys or next(iter(mapping)) in records[0].values()


def _iter_line_fields(text: str) -> Iterator[ResultField]:
    record_id, prefix, key = 0, "", ""
    # The column of the latest key if its value is on the following lines, otherwise len(text).
    open_key_column = len(text)
    for match in _LINE.finditer(text):
        dash, name, rest = match.groups()
        if dash and not name and match.start(1) - match.start() >= open_key_column:
            yield ResultField(f"{prefix}.{key}[]".lstrip("."), key, rest.strip().strip("'\""), record_id)
            continue
        if dash or name:
            open_key_column = match.start(2) - match.start() if name and not rest.strip() else len(text)
        if dash:
            record_id, prefix, key = record_id + 1, "[]", ""
        if name:
            key = name if is_field_name(name) else "*"
        elif not dash and not match[0].startswith((" ", "\t")):
            prefix = key = ""
        if rest := rest.strip().strip("'\""):
            yield ResultField(f"{prefix}.{key}" if prefix and key else prefix or key, key, rest, record_id)

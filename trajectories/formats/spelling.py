"""Normalizes the letter case and separators of a record's structural keys and enumerated values."""

import re
from functools import lru_cache

from trajectories.formats.base import FormatError
from trajectories.formats.values import Json, as_string

ENVELOPE_KEYS = ("id", "task", "observation", "tools", "outcome", "recall", "scope", "subject", "metadata")
# Of several spellings of one key, the first is the one to which other spellings are converted.
_KEYS = (
    *ENVELOPE_KEYS,
    *("success", "verifier", "evidence", "messages", "contents", "request", "response", "previous_response_id"),
    *("role", "type", "source", "status", "message", "payload", "content", "parts", "text", "name", "function"),
    *("arguments", "args", "input", "output", "result", "results", "error", "is_error", "isError", "steps"),
    *("tool_calls", "toolCalls", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "call_id", "callId"),
    *("function_call", "functionCall", "function_response", "functionResponse", "toolUse", "toolResult"),
    *("function_name", "tool_name", "toolName", "source_call_id", "choices", "candidates"),
)
_ENUM_KEYS = ("role", "type", "source", "status")
_SEPARATORS = re.compile(r"[\s_\-\u200b\ufeff]+")
_MAX_KEY_LENGTH = 40


def fold_spelling(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


_KEY_SET = frozenset(_KEYS)
_KEY_BY_FOLDED_SPELLING = {fold_spelling(key): key for key in reversed(_KEYS)}


@lru_cache(maxsize=4096)
def _get_canonical_key(key: str) -> str:
    return _KEY_BY_FOLDED_SPELLING.get(fold_spelling(key), key)


def normalize_keys(record: Json) -> Json:
    """Return `record` with keys such as `Scope` and `Tool-Calls` respelled. Nested values are unchanged."""
    normalized = record
    for key in record:
        if key in _KEY_SET or len(key) > _MAX_KEY_LENGTH or (canonical := _get_canonical_key(key)) == key:
            continue
        if normalized.get(canonical) is None:
            normalized = dict(record) if normalized is record else normalized
            normalized[canonical] = normalized.pop(key)
        elif canonical in ENVELOPE_KEYS and record[key] not in (None, normalized[canonical]):
            raise FormatError(f"the keys {key!r} and {canonical!r} have different values; keep only {canonical!r}")
    return normalized


def normalize_enum(value: object) -> str:
    return as_string(value).strip().lower()


def normalize_record(record: Json) -> Json:
    """Like `normalize_keys`, and also lowercases the values of `role`, `type`, `source` and `status`."""
    record = normalize_keys(record)
    for key in _ENUM_KEYS:
        if isinstance(value := record.get(key), str) and (normalized := normalize_enum(value)) != value:
            record = {**record, key: normalized}
    return record

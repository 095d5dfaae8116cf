"""Limits the number of values in JSON text. A decoded empty object uses twenty times the bytes of its text."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from trajectories.formats.base import ReadLimits, TooLargeError

MIN_VALUE_LIMIT = 1_000_000
_CHUNK_SIZE = 2**18
_IGNORED_BYTES = bytes(set(range(256)) - set(b'"[{,'))


class ValueBudget(Struct):
    """The numbers of containers and values allowed in an input. Both grow with its size, so memory use is linear."""

    max_containers: int
    max_values: int
    container_count: int = 0
    value_count: int = 0

    @classmethod
    def for_size(cls, size: int, limits: ReadLimits) -> ValueBudget:
        return cls(max(MIN_VALUE_LIMIT, size // 32), max(MIN_VALUE_LIMIT, max(size, limits.max_run_bytes) // 16))

    def add_counts(self, container_count: int, value_count: int) -> None:
        self.container_count += container_count
        self.value_count += value_count
        if self.container_count > self.max_containers:
            raise TooLargeError(f"the input has more than {self.max_containers:,} objects and lists")
        if self.value_count > self.max_values:
            raise TooLargeError(f"the input has more than {self.max_values:,} values")

    def add_text(self, text: str) -> None:
        """Count the delimiters of `text`, including those in strings."""
        container_count = text.count("[") + text.count("{") + text.count("\\u007") + text.count("\\u005")
        self.add_counts(container_count, container_count + text.count(",") + text.count("\\u002"))


def _is_certainly_within_budget(text: str, limits: ReadLimits) -> bool:
    try:
        if len(text) > MIN_VALUE_LIMIT:
            ValueBudget.for_size(len(text), limits).add_text(text)
    except TooLargeError:
        return False
    return True


def check_value_count(data: bytes | str, limits: ReadLimits) -> None:
    """Count the commas and opening brackets outside strings in `data`, without decoding it."""
    if len(data) <= MIN_VALUE_LIMIT:
        return
    budget = ValueBudget.for_size(len(data), limits)
    if isinstance(data, str):
        if _is_certainly_within_budget(data, limits):
            return
        data = data.encode(errors="replace")
    delimiters = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _IGNORED_BYTES)
    quote_count = 0
    for start in range(0, len(delimiters), _CHUNK_SIZE):
        parts = delimiters[start : start + _CHUNK_SIZE].split(b'"')
        # After an odd number of quotes, the chunk starts inside a string.
        unquoted = b"".join(parts[quote_count % 2 :: 2])
        budget.add_counts(len(unquoted) - unquoted.count(b","), len(unquoted))
        quote_count += len(parts) - 1


def check_embedded_value_count(value: Any, budget: ValueBudget) -> None:
    """Add to `budget` the strings in `value` that contain JSON, such as tool arguments, which are decoded later."""
    for text in _iter_strings(value):
        if text.lstrip().startswith(("{", "[")):
            budget.add_text(text)


def create_embedded_budget(text: str, limits: ReadLimits) -> ValueBudget | None:
    """Return the budget for the JSON in the strings of `text`, or None if `text` cannot exceed it."""
    return None if _is_certainly_within_budget(text, limits) else ValueBudget.for_size(len(text), limits)


def _iter_strings(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        if isinstance(item := stack.pop(), str):
            yield item
        elif isinstance(item, dict | list):
            stack.extend(item.values() if isinstance(item, dict) else item)

"""Parses a program's output, which is often a sequence of printed values, some with a label prefix."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from memory.distil.result_fields import ResultField, parse_result_fields
from memory.procedure import Slot
from trajectories.analysis.language.words import normalize_text

# A list or dict on one line, or on several lines with the closing bracket in column 0.
_PRINTED_VALUE = re.compile(r"^[^\n\[{]{0,60}?(?<!\S)([\[{].*[\]}]$|[\[{]\n(?:[ \t].*\n)*+[\]}])", re.MULTILINE)
_MAX_VALUES = 200
_MAX_OUTPUT_LENGTH = 400_000


def parse_printed_fields(text: str) -> list[ResultField]:
    values = [value for value in _PRINTED_VALUE.findall(text[:_MAX_OUTPUT_LENGTH]) if not value.startswith("[secret:")]
    fields = [
        field._replace(record_id=hash((index, field.record_id)))
        for index, value in enumerate(values[:_MAX_VALUES])
        for field in parse_result_fields(value)
    ]
    return fields or parse_result_fields(text)


def add_record_selector(slot: Slot, result_fields: list[ResultField], allowed_names: Collection[str]) -> Slot:
    """Add an origin hint that selects the record with the slot's value, if one of `allowed_names` identifies it."""
    record_ids = {
        field.record_id
        for field in result_fields
        if normalize_text(field.text) in map(normalize_text, slot.source_values[:1])
    }
    selector_fields = [
        field
        for field in result_fields
        if field.record_id in record_ids and field.text in allowed_names and field.key not in ("", "*")
    ]
    if len(selector_fields) != 1 or "[]" not in slot.origin.path:
        return slot
    return replace(
        slot, origin=replace(slot.origin, hint=f"where {selector_fields[0].key} is {selector_fields[0].text!r}")
    )

"""Limits the number of values in a protobuf message before it is parsed. An empty span is two bytes on the wire."""

from typing import Any

from trajectories.formats.base import ReadLimits
from trajectories.formats.value_count import MIN_VALUE_LIMIT, ValueBudget

_VARINT, _LENGTH_DELIMITED = 0, 2
_SIZE_BY_WIRE_TYPE = {1: 8, 5: 4}
_MAX_VARINT_BITS = 70


def check_message_size(data: bytes, descriptor: Any, limits: ReadLimits) -> None:
    """Count the messages and fields in `data`, a message of type `descriptor`. The parser reports malformed data."""
    if len(data) <= 2 * MIN_VALUE_LIMIT:
        return
    budget = ValueBudget.for_size(len(data), limits)
    position, stack = 0, [(len(data), descriptor.fields_by_number)]
    while position < len(data):
        while position >= stack[-1][0]:
            stack.pop()
        tag, position = _read_varint(data, position)
        message_type = None
        if tag & 7 == _LENGTH_DELIMITED:
            length, position = _read_varint(data, position)
            field = stack[-1][1].get(tag >> 3) if tag < 2**32 else None
            if message_type := field and field.message_type:
                stack.append((position + length, message_type.fields_by_number))
            else:
                position += length
        elif tag & 7 == _VARINT:
            _, position = _read_varint(data, position)
        else:
            position += _SIZE_BY_WIRE_TYPE.get(tag & 7, 0)
        budget.add_counts(1 if message_type else 0, 1)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while position < len(data) and shift < _MAX_VARINT_BITS:
        byte = data[position]
        value, shift, position = value | (byte & 0x7F) << shift, shift + 7, position + 1
        if byte < 0x80:
            break
    return value, position

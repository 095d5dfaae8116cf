"""JSON decoding, and type-safe accessors for records of unknown structure."""

import hashlib
import json
import math
from typing import Any

import msgspec

from trajectories.formats.base import FormatError, ReadLimits, TooLargeError
from trajectories.formats.value_count import check_value_count

type Json = dict[str, Any]
_MAX_INTEGER_DIGITS = 4000  # `int` raises ValueError above 4,300 digits.
_TYPE_DESCRIPTIONS = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", type(None): "null"}

# Decodes NaN, Infinity and oversized numbers as strings with their original spelling.
LENIENT_DECODER = json.JSONDecoder(
    parse_constant=str,
    parse_float=lambda digits: float(digits) if math.isfinite(float(digits)) else digits,
    parse_int=lambda digits: int(digits) if len(digits) < _MAX_INTEGER_DIGITS else digits,
)


def decode_json(text: str) -> Any:
    """Raises json.JSONDecodeError, which has the position, or RecursionError."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, UnicodeError:
        return make_encodable(LENIENT_DECODER.decode(text))


def make_encodable(value: Any) -> Any:
    """Convert lone surrogates and non-finite numbers in `value` to text, so that msgspec can encode it."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {make_encodable(key): make_encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [make_encodable(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def build_depth_error(max_depth: int) -> TooLargeError:
    return TooLargeError(f"the JSON has more than {max_depth} levels of nesting")


def check_depth(value: Any, max_depth: int) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        if not level:
            return
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise build_depth_error(max_depth)


def decode_embedded_json(value: Any) -> Any:
    """Decode `value` if it is a string that contains a JSON object or list. Return any other value unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        check_value_count(value, ReadLimits())
        try:
            return decode_json(value)
        except json.JSONDecodeError:
            pass
    return value


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_dicts(value: Any) -> list[Json]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def as_string(value: Any) -> str:
    """Return a string unchanged, an integer (such as a numeric id) as a string, and "" for any other type."""
    if isinstance(value, str):
        return value
    return str(value) if type(value) is int else ""


def get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = as_dict(value).get(key)
    return value


def get_first(record: Json, *keys: str) -> Any:
    """Return the value of the first of `keys` that is in `record` and not None."""
    for key in keys:
        if (value := record.get(key)) is not None:
            return value
    return None


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def compute_digest(*values: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:12]


def describe_type(value: Any) -> str:
    return _TYPE_DESCRIPTIONS.get(type(value), "a number")


def build_type_error(field: str, expected: str, value: Any) -> FormatError:
    return FormatError(f"{field} must be {expected}, not {describe_type(value)}")


def convert_record[T](record: Any, model: type[T]) -> T:
    try:
        return msgspec.convert(record, model)
    except msgspec.ValidationError as error:
        raise FormatError(str(error).replace("`$.", "`")) from None

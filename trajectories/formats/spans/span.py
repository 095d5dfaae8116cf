"""The normalized span to which the export of every tracing tool is converted."""

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from trajectories.formats.values import Json, as_string


class SpanEvent(Struct, omit_defaults=True):
    name: str
    attributes: dict[str, Any] = {}


class Span(Struct, kw_only=True, omit_defaults=True):
    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str = ""
    # Nanoseconds since the Unix epoch.
    start: int = 0
    end: int = 0
    attributes: dict[str, Any] = {}
    events: list[SpanEvent] = []
    # The status message of a failed span, which may be empty. None if the span did not fail.
    error: str | None = None
    scores: dict[str, Any] = {}


def to_nanoseconds(timestamp: Any) -> int:
    """Convert an ISO 8601 date or a Unix time in s, ms, µs or ns. Return 0 for any other `timestamp`."""
    text = as_string(int(timestamp) if isinstance(timestamp, float) else timestamp)
    if text.isascii() and text.isdigit():
        scale = next(
            (10**exponent for max_digits, exponent in ((11, 9), (14, 6), (17, 3)) if len(text) <= max_digits), 1
        )
        return int(timestamp * scale) if isinstance(timestamp, float) and len(text) < 20 else int(text[:19]) * scale
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        return 0
    return round(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * 1e6) * 1000


def build_io_attributes(kind: str, input_value: Any, output_value: Any) -> Json:
    """Convert a vendor's input and output fields to the equivalent OpenInference attributes."""
    fields = {"openinference.span.kind": kind, "input.value": input_value, "output.value": output_value}
    return {key: value for key, value in fields.items() if value is not None and value != ""}

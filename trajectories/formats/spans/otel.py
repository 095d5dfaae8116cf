"""Reader for OpenTelemetry spans: OTLP JSON (including Tempo), Jaeger JSON, Phoenix and SDK console output."""

import base64
import re
from typing import Any

from trajectories.formats.base import FormatError, Log, ReaderOutput, RecordOrigin
from trajectories.formats.spans.assembly import read_spans
from trajectories.formats.spans.span import Span, SpanEvent, to_nanoseconds
from trajectories.formats.values import Json, as_dict, as_dicts, as_string, build_type_error, get_first, get_nested

_RESOURCE_FIELDS = ("resourceSpans", "resource_spans", "batches")
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_PAYLOAD_KEYS = {"value", "parameters", "arguments", "result", "metadata"}


def parse_otlp_spans(document: Any) -> list[Span]:
    """Return the spans of a decoded ExportTraceServiceRequest. Ids may be hex, or base64 as in protobuf JSON."""
    if not isinstance(document, dict):
        raise build_type_error("an OTLP request", "an object", document)
    return [
        _parse_span(span)
        for resource in _get_children(document, *_RESOURCE_FIELDS)
        for scope in _get_children(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans")
        for span in _get_children(scope, "spans")
    ]


def _get_children(parent: Json, *keys: str) -> list[Json]:
    children = get_first(parent, *keys) or []
    if not isinstance(children, list) or not all(isinstance(child, dict) for child in children):
        raise FormatError(f"{keys[0]} must be a list of objects")
    return children


def _decode_any_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if (array := get_first(value, "arrayValue", "array_value")) is not None:
        return [_decode_any_value(item) for item in as_dicts(get_nested(array, "values"))]
    if (pairs := get_first(value, "kvlistValue", "kvlist_value")) is not None:
        return _parse_attributes(get_nested(pairs, "values"))
    number = get_first(value, "intValue", "int_value")
    if isinstance(number, str) and re.fullmatch(r"-?[0-9]{1,19}", number):
        return int(number)
    return next(iter(value.values()), None)


def _parse_attributes(raw_attributes: Any) -> Json:
    if isinstance(raw_attributes, list):
        return {as_string(pair.get("key")): _decode_any_value(pair.get("value")) for pair in as_dicts(raw_attributes)}
    flat: Json = {}
    for key, value in as_dict(raw_attributes).items():
        # Phoenix exports a dotted attribute name as nested objects.
        if isinstance(value, dict) and "." not in key and key not in _PAYLOAD_KEYS:
            flat |= {f"{key}.{rest}": inner for rest, inner in _parse_attributes(value).items()}
        else:
            flat[key] = value
    return flat


def _normalize_id(value: Any) -> str:
    if type(value) is int:
        return f"{value:x}"
    text = as_string(value)
    return base64.b64decode(text).hex() if _BASE64_ID.fullmatch(text) else text.lower().removeprefix("0x")


def _get_id(span: Json, *keys: str) -> str:
    return _normalize_id(get_first(span, *keys, f"context.{keys[0]}") or get_first(as_dict(span.get("context")), *keys))


def _get_trace_id(span: Json) -> str:
    return _get_id(span, "trace_id", "traceId", "traceID")


def _get_span_id(span: Json) -> str:
    return _get_id(span, "span_id", "spanId", "spanID")


def _get_error_message(span: Json, attributes: Json) -> str | None:
    status = as_dict(span.get("status"))
    code = get_first(status, "code", "status_code") or span.get("status_code") or attributes.get("otel.status_code")
    if code == 2 or as_string(code).upper().endswith("ERROR") or attributes.get("error") is True:
        message = get_first(status, "message", "description") or span.get("status_message")
        return as_string(message or attributes.get("otel.status_description"))
    return None


def _parse_event(event: Json) -> SpanEvent:
    attributes = _parse_attributes(get_first(event, "attributes", "fields"))
    return SpanEvent(as_string(get_first(event, "name", "event_name") or attributes.get("event")), attributes)


def _parse_span(span: Json) -> Span:
    if not (_get_trace_id(span) and _get_span_id(span)):
        raise FormatError("a span must have a trace id and a span id")
    attributes = _parse_attributes(get_first(span, "attributes", "tags"))
    columns = ((key, value) for key, value in span.items() if key.startswith("attributes.") and value is not None)
    attributes |= _parse_attributes({key.removeprefix("attributes."): value for key, value in columns})
    if kind := as_string(span.get("span_kind")):
        attributes.setdefault("openinference.span.kind", kind)
    parent = as_dict(get_first(span, "parent", "parentSpanContext")) or next(iter(as_dicts(span.get("references"))), {})
    start = to_nanoseconds(get_first(span, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"))
    duration_microseconds = span["duration"] if type(span.get("duration")) is int else 0
    end = to_nanoseconds(get_first(span, "endTimeUnixNano", "end_time_unix_nano", "end_time"))
    return Span(
        trace_id=_get_trace_id(span),
        span_id=_get_span_id(span),
        parent_id=_normalize_id(get_first(span, "parentSpanId", "parent_span_id", "parent_id")) or _get_span_id(parent),
        name=as_string(get_first(span, "name", "operationName")),
        start=start,
        end=end or start + duration_microseconds * 1000,
        attributes=attributes,
        events=[_parse_event(event) for event in as_dicts(get_first(span, "events", "span_events", "logs"))],
        error=_get_error_message(span, attributes),
    )


def is_export(record: Json) -> bool:
    return isinstance(get_first(record, *_RESOURCE_FIELDS), list)


def _score_fit(record: Json) -> int:
    if is_export(record):
        return 60
    is_span = "messages" not in record and _get_trace_id(record) and _get_span_id(record)
    return 60 if is_span else 0


def _parse_entries(record: Json) -> list[tuple[str, Span]]:
    spans = parse_otlp_spans(record) if is_export(record) else [_parse_span(record)]
    return [(span.trace_id, span) for span in spans]


def _read_runs(spans: list[Span], origin: RecordOrigin) -> ReaderOutput:
    return read_spans(spans)


FORMAT = Log("OpenTelemetry GenAI and OpenInference spans", _score_fit, _parse_entries, _read_runs)

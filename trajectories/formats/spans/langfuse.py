"""Reader for Langfuse traces with their observations and scores, nested or as separate rows."""

from collections.abc import Iterator

from trajectories.formats.base import Log, ReaderOutput, RecordOrigin
from trajectories.formats.spans.assembly import read_spans
from trajectories.formats.spans.span import Span, build_io_attributes, to_nanoseconds
from trajectories.formats.spelling import normalize_enum
from trajectories.formats.values import (
    Json,
    as_dict,
    as_dicts,
    as_string,
    compute_digest,
    decode_embedded_json,
    get_first,
)

_SPAN_KINDS = {"generation": "LLM", "tool": "TOOL"}
_OBSERVATION_TYPES = {*_SPAN_KINDS, "span", "event", "agent", "chain", "retriever"}


def _get_trace_id(row: Json) -> str:
    return as_string(get_first(row, "traceId", "trace_id"))


def _get_row_id(row: Json) -> str:
    return as_string(row.get("id")) or compute_digest(row)


def _has_observation_type(row: Json) -> bool:
    is_otel_span = not row.keys().isdisjoint(("span_id", "spanId"))
    return not is_otel_span and normalize_enum(row.get("type")) in _OBSERVATION_TYPES


def _is_observation(row: Json) -> bool:
    return (
        bool(_get_trace_id(row))
        and (as_string(row.get("type")).isupper() or _has_observation_type(row))
        and get_first(row, "startTime", "start_time") is not None
    )


def _is_score(row: Json) -> bool:
    return bool(_get_trace_id(row)) and get_first(row, "dataType", "data_type") is not None


def _score_fit(record: Json) -> int:
    trace = as_dict(record.get("trace")) or record
    is_trace = "id" in trace and "timestamp" in trace and ("observations" in record or "bookmarked" in trace)
    return 70 if is_trace or _is_observation(record) or _is_score(record) else 0


def _decode_payload(value: object) -> object:
    """Decode the extra layer of JSON encoding that the UI download, unlike the API, adds to inputs and outputs."""
    if isinstance(value, str) and value.startswith('"') and value.endswith('"'):
        inner = decode_embedded_json(f"[{value}]")
        return inner[0] if isinstance(inner, list) else value
    return value


def _build_observation_span(row: Json, trace_id: str) -> Span:
    attributes = as_dict(decode_embedded_json(as_dict(decode_embedded_json(row.get("metadata"))).get("attributes")))
    kind = _SPAN_KINDS.get(normalize_enum(row.get("type")), "")
    io_attributes = build_io_attributes(kind, _decode_payload(row.get("input")), _decode_payload(row.get("output")))
    return Span(
        trace_id=trace_id,
        span_id=_get_row_id(row),
        parent_id=as_string(get_first(row, "parentObservationId", "parent_observation_id")) or f"trace {trace_id}",
        name=as_string(row.get("name")),
        start=to_nanoseconds(get_first(row, "startTime", "start_time")),
        end=to_nanoseconds(get_first(row, "endTime", "end_time")),
        attributes=attributes | io_attributes,
        error=as_string(get_first(row, "statusMessage", "status_message"))
        if normalize_enum(row.get("level")) == "error"
        else None,
    )


def _iter_score_spans(row: Json, trace_id: str) -> Iterator[Span]:
    # A score on a single observation does not apply to the whole run.
    if not get_first(row, "observationId", "observation_id"):
        value = get_first(row, "stringValue", "string_value") or row.get("value")
        yield Span(trace_id=trace_id, span_id=f"score {_get_row_id(row)}", scores={as_string(row.get("name")): value})


def _iter_spans(record: Json) -> Iterator[Span]:
    if _is_observation(record):
        yield _build_observation_span(record, _get_trace_id(record))
    elif _is_score(record):
        yield from _iter_score_spans(record, _get_trace_id(record))
    else:
        trace = as_dict(record.get("trace")) or record
        trace_id = as_string(trace.get("id"))
        attributes = build_io_attributes(
            "CHAIN", _decode_payload(trace.get("input")), _decode_payload(trace.get("output"))
        )
        attributes["user.id"] = get_first(trace, "userId", "user_id")
        yield Span(trace_id=trace_id, span_id=f"trace {trace_id}", attributes=attributes)
        for row in as_dicts(record.get("observations")) or as_dicts(trace.get("observations")):
            yield _build_observation_span(row, trace_id)
        for row in as_dicts(record.get("scores")) or as_dicts(trace.get("scores")):
            yield from _iter_score_spans(row, trace_id)


def _read_runs(spans: list[Span], origin: RecordOrigin) -> ReaderOutput:
    return read_spans(spans, "langfuse")


FORMAT = Log("Langfuse", _score_fit, lambda record: [(span.trace_id, span) for span in _iter_spans(record)], _read_runs)

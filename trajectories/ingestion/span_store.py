"""Stores OpenTelemetry spans as they arrive, and reassembles each trace's runs from all its spans."""

import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import msgspec
from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from banks.locks import BankLock, acquire_bank_lock
from banks.models import Key
from trajectories.factories import create_redactor, get_format_limits, load_eraser
from trajectories.formats import FormatError, TooLargeError
from trajectories.formats.base import format_size
from trajectories.formats.reading import check_steps
from trajectories.formats.spans import Span, SpanEvent, assemble_runs
from trajectories.ingestion.run_store import store_runs
from trajectories.models import StoredSpan, Trace
from trajectories.redaction.redactor import REDACTOR_VERSION
from trajectories.serialization import get_unpacked_size, pack_payload, unpack_payload
from trajectories.work_queue import notify_worker

logger = logging.getLogger(__name__)

# The root span ends last. Assembling after every span before it would only create superseded versions.
ROOT_SPAN_TIMEOUT = timedelta(seconds=30)
SPAN_RETENTION = timedelta(days=7)


def store_spans(*, key: Key, spans: Sequence[Span]) -> None:
    """Redacts and stores `spans`, erasing forgotten values and ignoring duplicates. Raises FormatError."""
    by_trace: dict[str, dict[str, Span]] = {}
    for span in spans:
        if len(span.trace_id) > 32 or len(span.span_id) > 16 or not (span.trace_id + span.span_id).isalnum():
            raise FormatError("traceId must be 32 hex digits and spanId 16")
        by_trace.setdefault(span.trace_id, {})[span.span_id] = span
    redactor = create_redactor()
    redacted = {
        trace_id: _transform_content(list(spans_by_id.values()), redactor.redact_value)
        for trace_id, spans_by_id in sorted(by_trace.items())
    }
    with transaction.atomic():
        # An erasure takes this lock exclusively, so a span is either erased here or found by the erasure's scan.
        acquire_bank_lock(BankLock.ERASURES, key.bank_id)
        erase = load_eraser(key.bank_id).erase
        Trace.objects.bulk_create(
            [
                Trace(key=key, trace_id=trace_id, due_at=None, redactor_version=REDACTOR_VERSION)
                for trace_id in redacted
            ],
            ignore_conflicts=True,
        )
        traces = list(key.traces.filter(trace_id__in=redacted).select_for_update(no_key=True).order_by("pk"))
        stored_ids = set(StoredSpan.objects.filter(trace__in=traces).values_list("trace_id", "span_id"))
        rows = []
        for trace in traces:
            new_spans = [span for span in redacted[trace.trace_id] if (trace.pk, span.span_id) not in stored_ids]
            rows += _append_spans(trace, _transform_content(new_spans, erase))
        StoredSpan.objects.bulk_create(rows)
        Trace.objects.bulk_update(traces, ["size", "has_root", "updated", "due_at", "attempts"], batch_size=200)
        if rows:
            notify_worker()


def _transform_content(spans: list[Span], transform: Callable[[Any], Any]) -> list[Span]:
    """Applies `transform` to the content of all `spans` in one call. Ids and timestamps are unchanged."""
    contents = [[span.name, span.attributes, span.error, msgspec.to_builtins(span.events)] for span in spans]
    return [
        replace(span, name=name, attributes=attributes, error=error, events=[SpanEvent(**event) for event in events])
        for span, (name, attributes, error, events) in zip(spans, transform(contents), strict=True)
    ]


def _append_spans(trace: Trace, spans: list[Span]) -> list[StoredSpan]:
    rows = [StoredSpan(trace=trace, span_id=span.span_id, payload=pack_payload(span)) for span in spans]
    if rows:
        trace.size += sum(get_unpacked_size(row.payload) for row in rows)
        max_bytes = get_format_limits().max_document_bytes
        if trace.size > max_bytes:
            raise TooLargeError(
                f"the spans of trace {trace.trace_id} are larger than the limit of {format_size(max_bytes)}"
            )
        trace.has_root |= any(not span.parent_id for span in spans)
        trace.updated, trace.attempts = timezone.now(), 0
        trace.due_at = trace.updated if trace.has_root else trace.updated + ROOT_SPAN_TIMEOUT
    return rows


def assemble_traces(traces: Sequence[Trace]) -> None:
    """Builds and stores the runs of `traces` from their current spans. The caller holds the row locks."""
    for trace in traces:
        runs = assemble_runs(_load_redacted_spans(trace))
        for run in runs:
            check_steps(run.steps, get_format_limits())
        for result in store_runs(bank=trace.key.bank, runs=runs, key=trace.key, trace=trace):
            if result.error:
                raise FormatError(result.error)


def _load_redacted_spans(trace: Trace) -> list[Span]:
    """Redacts across all spans of `trace`, since a later request can reveal that a stored value is a secret."""
    return rewrite_spans(trace, create_redactor().propagate_markers)


def rewrite_spans(trace: Trace, transform: Callable[[Any], Any]) -> list[Span]:
    """Applies `transform` to the content of the spans of `trace` and saves it. The caller holds the row lock."""
    rows = list(trace.spans.all())
    stored = [unpack_payload(row.payload, Span) for row in rows]
    spans = _transform_content(stored, transform)
    for row, stored_span, span in zip(rows, stored, spans, strict=True):
        if span != stored_span:
            row.payload = pack_payload(span)
            row.save(update_fields=["payload"])
    return spans


def log_dead_letter_trace(trace: Trace) -> None:
    # Logs only the error type, because the message may contain run content.
    error_type = trace.error.partition(":")[0]
    logger.error("Trace %s of bank %s exceeded the retry limit: %s", trace.trace_id, trace.key.bank, error_type)


def delete_expired_spans() -> None:
    """Deletes processed traces after SPAN_RETENTION. Spans serve only for reassembly; the runs remain."""
    Trace.objects.filter(due_at=None, attempts=0, updated__lt=timezone.now() - SPAN_RETENTION).delete()

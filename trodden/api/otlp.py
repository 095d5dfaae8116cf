"""OTLP/HTTP for traces: https://opentelemetry.io/docs/specs/otlp/#otlphttp"""

from typing import Any

from django.http import HttpResponse
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from rest_framework.request import Request

from trajectories.factories import get_format_limits
from trajectories.formats import FormatError
from trajectories.formats.envelope_fields import has_critical_field
from trajectories.formats.records import iter_body_records
from trajectories.formats.spans import Span, parse_otlp_spans
from trajectories.formats.spans.protobuf_size import check_message_size
from trajectories.formats.spelling import normalize_keys
from trajectories.ingestion.span_store import store_spans
from trodden.api import admission
from trodden.api.base import ApiView, build_json_response
from trodden.api.body import read_body
from trodden.api.errors import ApiError
from trodden.api.schema import document_endpoint

PROTOBUF_MEDIA_TYPE = "application/x-protobuf"


class TracesView(ApiView):
    @document_endpoint(request=dict[str, Any], response=dict[str, Any])
    def post(self, request: Request) -> HttpResponse:
        """Ingest an OTLP ExportTraceServiceRequest, as protobuf or JSON."""
        media_type = request.content_type.partition(";")[0].strip().lower()
        if media_type not in (PROTOBUF_MEDIA_TYPE, "application/json"):
            raise ApiError(400, f"Content-Type must be {PROTOBUF_MEDIA_TYPE} or application/json.")
        admission.enforce_backlog_limit(self.key)
        parse_spans = _parse_protobuf_spans if media_type == PROTOBUF_MEDIA_TYPE else _parse_json_spans
        store_spans(key=self.key, spans=parse_spans(read_body(request)))
        # OTLP signals full success with an empty response message.
        return HttpResponse(b"", PROTOBUF_MEDIA_TYPE) if media_type == PROTOBUF_MEDIA_TYPE else build_json_response({})


def _parse_protobuf_spans(body: bytes) -> list[Span]:
    check_message_size(body, ExportTraceServiceRequest.DESCRIPTOR, get_format_limits())
    try:
        return parse_otlp_spans(json_format.MessageToDict(ExportTraceServiceRequest.FromString(body)))
    except DecodeError as error:
        raise FormatError(f"the body is not an ExportTraceServiceRequest: {error}") from error


def _parse_json_spans(body: bytes) -> list[Span]:
    spans = []
    for record in iter_body_records(body, get_format_limits()):
        if isinstance(record, FormatError):
            raise record
        if isinstance(record.value, dict) and has_critical_field(normalize_keys(record.value)):
            raise FormatError("OTLP has no top-level `scope`, `subject` or `outcome`; post to /api/v1/trajectories")
        spans += parse_otlp_spans(record.value)
    return spans

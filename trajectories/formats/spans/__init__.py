"""Readers for span-based traces: OpenTelemetry GenAI, OpenInference, Langfuse and LangSmith."""

from trajectories.formats.spans.assembly import assemble_runs
from trajectories.formats.spans.otel import parse_otlp_spans
from trajectories.formats.spans.span import Span, SpanEvent

__all__ = ["Span", "SpanEvent", "parse_otlp_spans", "assemble_runs"]

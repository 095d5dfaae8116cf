import gzip
import json
import random
from datetime import timedelta

import pytest
from django.utils import timezone
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from trajectories.ingestion import span_store
from trajectories.models import StoredSpan, Trace, Trajectory
from trodden import pipeline

pytestmark = pytest.mark.usefixtures("synced_runs")


def build_text_message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def build_call_message(tool, **arguments):
    return {"role": "assistant", "parts": [{"type": "tool_call", "id": tool, "name": tool, "arguments": arguments}]}


def build_result_message(tool, response):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": tool, "response": response}]}


HISTORY = [
    build_text_message("user", "Use bluejay to get in, then list my parcels"),
    build_call_message("ping"),
    build_result_message("ping", "up"),
    build_call_message("sign_in", password="bluejay"),
    build_result_message("sign_in", "ok"),
    build_text_message("assistant", "You have none."),
]


def build_span_attributes(history):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(history[:-1]),
        "gen_ai.output.messages": json.dumps(history[-1:]),
    }


def record_spans():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("invoke_agent", attributes={"gen_ai.operation.name": "invoke_agent"}):
        for length in (2, 4, 6):
            tracer.start_span("chat", attributes=build_span_attributes(HISTORY[:length])).end()
    return list(exporter.get_finished_spans())


def post_span(client, history, trace="a", parent="", **overrides):
    attributes = [
        {"key": key, "value": {"stringValue": value}} for key, value in build_span_attributes(history).items()
    ]
    span = {"traceId": trace * 32, "spanId": f"{len(history):016}", "parentSpanId": parent, "attributes": attributes}
    span |= {"startTimeUnixNano": str(10**18 + len(history)), **overrides}
    body = gzip.compress(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode())
    return client.client.post("/v1/traces", body, "application/json", HTTP_CONTENT_ENCODING="gzip")


@pytest.mark.parametrize(("seed", "compression"), [(1, "none"), (2, "gzip"), (3, "gzip")])
def test_spans_from_the_standard_exporter_form_one_run_in_any_order(
    live_server, create_api_client, monkeypatch, seed, compression
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", live_server.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{create_api_client().secret}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    exporter, spans = OTLPSpanExporter(), record_spans() * 2
    random.Random(seed).shuffle(spans)
    for span in spans:
        assert exporter.export([span]) is SpanExportResult.SUCCESS
        pipeline.drain_queues()
    trajectory = Trajectory.objects.current().get()
    assert trajectory.external_id == f"{spans[0].context.trace_id:032x}"
    assert [(call.tool, call.result) for _, call in trajectory.run.iter_calls()] == [("ping", "up"), ("sign_in", "ok")]
    assert len(trajectory.run.steps) == 4 and StoredSpan.objects.count() == 4
    stored_spans = [span_store.unpack_payload(row.payload, span_store.Span) for row in StoredSpan.objects.all()]
    assert "bluejay" not in repr([trajectory.run, stored_spans])


def test_a_trace_without_its_root_is_pending_until_the_idle_timeout(create_api_client):
    client = create_api_client("agent")
    response = post_span(client, HISTORY, parent="f" * 16)
    assert (response.status_code, response.json()) == (200, {})
    pipeline.drain_queues()
    assert client.get("bank").json()["pending"] == 1 and not Trajectory.objects.exists()
    Trace.objects.update(due_at=timezone.now())
    pipeline.drain_queues()
    assert client.get("bank").json()["pending"] == 0 and Trajectory.objects.get().private_to == client.key


def test_a_label_persists_after_a_late_span(create_api_client):
    client = create_api_client()
    post_span(client, HISTORY[:2])
    pipeline.drain_queues()
    client.post(f"trajectories/{'a' * 32}/outcome", {"success": True})
    post_span(client, HISTORY, parent=f"{2:016}")
    pipeline.drain_queues()
    assert list(Trajectory.objects.current().values_list("status", "step_count")) == [("verified", 4)]


def test_a_trace_that_continues_a_conversation_supersedes_the_earlier_turn(create_api_client):
    client = create_api_client()
    post_span(client, HISTORY, trace="a")
    pipeline.drain_queues()
    post_span(
        client,
        [*HISTORY, build_text_message("user", "Are you sure?"), build_text_message("assistant", "Yes.")],
        trace="b",
    )
    pipeline.drain_queues()
    assert Trajectory.objects.current().get().external_id == "b" * 32


def test_another_key_cannot_add_to_a_trace(create_api_client):
    post_span(create_api_client(), HISTORY[:2])
    pipeline.drain_queues()
    post_span(create_api_client("agent"), HISTORY)
    pipeline.drain_queues()
    assert Trajectory.objects.get().step_count == 2


def test_expired_spans_are_deleted_and_their_run_is_kept(create_api_client):
    post_span(create_api_client(), HISTORY)
    pipeline.drain_queues()
    span_store.delete_expired_spans()
    assert StoredSpan.objects.exists()
    Trace.objects.update(updated=timezone.now() - span_store.SPAN_RETENTION - timedelta(hours=1))
    span_store.delete_expired_spans()
    assert not StoredSpan.objects.exists() and Trajectory.objects.exists()


def test_invalid_requests_are_rejected(create_api_client, client):
    sender = create_api_client()
    assert client.post("/v1/traces", b"", "application/x-protobuf").status_code == 401
    assert sender.client.post("/v1/traces", b"\xff\xff", "application/x-protobuf").status_code == 400
    assert sender.client.post("/v1/traces", b'{"resourceSpans": 1}', "application/json").status_code == 400
    assert post_span(sender, HISTORY, spanId="\0").status_code == 400

from itertools import permutations

import msgspec
import pytest

from tests.support.runs.trace_samples import (
    CALLS,
    CHAT,
    FIRST_CALL_ID,
    GENAI,
    LANGFUSE,
    OSLO,
    TASK,
    build_assistant_message,
    build_chat_span,
    build_otlp_document,
    build_span,
    build_tool_call_message,
    build_tool_result_message,
    build_tool_span,
    build_user_message,
)
from tests.support.trace_reading import get_calls, read_document, read_jsonl
from trajectories.formats import FormatError
from trajectories.formats.spans import Span, assemble_runs, parse_otlp_spans
from trajectories.run import Call, Message


def test_run_is_independent_of_span_order_duplicates_and_serialization():
    spans = msgspec.json.decode(msgspec.json.encode(parse_otlp_spans(build_otlp_document(GENAI))), type=list[Span])
    [run] = read_document(GENAI)
    assert all(assemble_runs([*order, order[0]]) == [run] for order in permutations(spans))
    assert assemble_runs(spans[:1])[0].id == run.id


def test_base64_ids_are_converted_to_hex():
    [span] = parse_otlp_spans(build_otlp_document([build_span("AAAAAAAAAP8=", {}, trace="AAAAAAAAAAAAAAAAAAAAqw==")]))
    assert (span.trace_id, span.span_id) == ("0" * 30 + "ab", "00000000000000ff")


def test_repeated_identical_calls_are_not_deduplicated():
    history = [
        build_user_message(TASK),
        build_tool_call_message(("0", "poll", "")),
        build_tool_result_message("0", "busy"),
        build_tool_call_message(("0", "poll", "")),
        build_tool_result_message("0", "ready"),
    ]
    spans = [
        build_chat_span(str(end), history[:end], [*history, build_assistant_message("Ready.")][end])
        for end in (1, 3, 5)
    ]
    assert get_calls(read_document(spans)[0]) == [Call("poll", {}, "busy"), Call("poll", {}, "ready")]


def test_nested_spans_of_the_same_call_are_deduplicated():
    nested_spans = [{**span, "span_id": f"{span['span_id']}i", "parent_span_id": span["span_id"]} for span in GENAI]
    assert read_document(GENAI + nested_spans) == read_document(GENAI)


def test_subagent_calls_are_included_and_its_prompt_is_excluded():
    spans = [
        build_chat_span(
            "1", [build_user_message(TASK)], build_tool_call_message(("delegation1", "ask", {"q": "Oslo"}))
        ),
        build_tool_span("2", "ask", {"q": "Oslo"}, "wet"),
        build_chat_span(
            "3",
            [build_user_message("Find out about Oslo")],
            build_tool_call_message((FIRST_CALL_ID, "weather", OSLO)),
            parent="2",
        ),
        build_tool_span("4", "weather", OSLO, "rain", parent="2"),
    ]
    assert read_document(spans)[0].steps == [Message("user", TASK), Call("ask", {"q": "Oslo"}, "wet"), CALLS[0]]


def test_traces_of_one_conversation_are_merged_into_one_run():
    spans = [build_chat_span("1", CHAT[:2], CHAT[2], trace="a"), build_chat_span("2", CHAT[:5], CHAT[5], trace="b")]
    spans.append(build_chat_span("3", [build_user_message("Count")], build_assistant_message("1"), trace="c"))
    assert [(run.id, get_calls(run)) for run in read_document(spans)] == [("a", CALLS), ("c", [])]


def test_task_excludes_the_prompt_template():
    root = build_span("root", {"input.value": TASK}, parent="")
    prompt = build_user_message(f"Use this context: x\nQuestion: {TASK}")
    assert read_document([root, build_chat_span("1", [prompt], CHAT[5])])[0].task == TASK


def test_failed_tool_span_sets_the_error_flag():
    failed_span = build_tool_span("2", "weather", OSLO, None, status={"code": "ERROR", "message": "timed out"})
    assert get_calls(read_document([GENAI[0], failed_span])[0])[0] == Call("weather", OSLO, "timed out", error=True)


def test_spans_without_content_raise_a_content_capture_error():
    document = build_otlp_document([build_span("1", {"gen_ai.operation.name": "chat"})])
    assert assemble_runs(parse_otlp_spans(document)) == []
    with pytest.raises(FormatError, match="content capture"):
        read_document([build_span("1", {"http.method": "GET"})])


@pytest.mark.parametrize(
    ("name", "value", "success"),
    [
        ("task_success", True, True),
        ("correctness", 0, False),
        ("correctness", 0.6, None),
        ("feedback", 4, None),
        ("hallucination", 1, None),
    ],
)
def test_only_a_binary_success_score_sets_the_outcome(name, value, success):
    [run] = read_jsonl(
        [
            LANGFUSE | {"trace": {"id": "t1", "timestamp": "t"}},
            {"traceId": "t1", "dataType": "NUMERIC", "name": name, "value": value},
        ]
    )
    assert (run.outcome and run.outcome.success, run.metadata) == (success, {"scores": {name: value}})

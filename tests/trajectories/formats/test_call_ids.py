import json

import pytest

from tests.support.runs.request_logs import build_request_log
from tests.support.runs.trace_samples import (
    ATIF,
    TASK,
    build_assistant_message,
    build_chat_span,
    build_claude_record,
    build_codex_record,
    build_tool_call_message,
    build_tool_result_message,
    build_user_message,
)
from tests.support.trace_reading import get_calls, read_document, read_jsonl

REUSED_IDS = ["functions.shell:0", "call_0", "chatcmpl-tool-000000000001", "call_4f1c9a7be2d04c11"]
EXECUTIONS = [("pytest", "1 failed"), ("fix", "ok"), ("pytest", "1 passed")]


def get_executions(run):
    return [(call.args["command"], call.result) for call in get_calls(run)]


@pytest.mark.parametrize("call_id", REUSED_IDS)
def test_claude_code_keeps_calls_with_a_reused_id(call_id):
    messages = [build_user_message(TASK)]
    for index, (command, result) in enumerate(EXECUTIONS):
        call = {"type": "tool_use", "id": call_id, "name": "shell", "input": {"command": command}}
        messages += [
            build_assistant_message([call]) | {"id": f"msg_{index}"},
            build_user_message([{"type": "tool_result", "tool_use_id": call_id, "content": result}]),
        ]
    [run] = read_jsonl(build_claude_record(f"u{index}", message) for index, message in enumerate(messages))
    assert get_executions(run) == EXECUTIONS


@pytest.mark.parametrize("call_id", REUSED_IDS)
def test_codex_marks_only_the_failed_call_with_a_reused_id(call_id):
    records = [build_codex_record(build_user_message(TASK))]
    for command, result in EXECUTIONS:
        call = {"type": "function_call", "call_id": call_id, "name": "shell", "arguments": {"command": command}}
        records += [
            build_codex_record(call),
            build_codex_record({"call_id": call_id, "exit_code": int("failed" in result)}, "event_msg"),
            build_codex_record({"type": "function_call_output", "call_id": call_id, "output": result}),
        ]
    [run] = read_jsonl(records)
    assert get_executions(run) == EXECUTIONS
    assert [call.error for call in get_calls(run)] == [True, False, False]


@pytest.mark.parametrize("call_id", REUSED_IDS)
def test_spans_keep_calls_with_a_reused_id(call_id):
    history, spans = [build_user_message(TASK)], []
    for index, (command, result) in enumerate(EXECUTIONS):
        response = build_tool_call_message((call_id, "shell", json.dumps({"command": command})))
        spans.append(build_chat_span(f"s{index}", history, response))
        history = [*history, response, build_tool_result_message(call_id, result)]
    [run] = read_document([*spans, build_chat_span("s9", history, build_assistant_message("Done."))])
    assert get_executions(run) == EXECUTIONS


def test_parallel_atif_calls_with_one_id_get_their_own_results():
    calls = [{"tool_call_id": "0", "function_name": "shell", "arguments": {"command": name}} for name, _ in EXECUTIONS]
    results = [{"source_call_id": "0", "content": result} for _, result in EXECUTIONS]
    step = {"source": "agent", "tool_calls": calls, "observation": {"results": results}}
    [run] = read_document(ATIF | {"steps": [ATIF["steps"][0], step]})
    assert get_executions(run) == EXECUTIONS


@pytest.mark.parametrize("is_interleaved", [False, True])
@pytest.mark.parametrize("call_id", REUSED_IDS)
def test_conversations_with_the_same_call_id_stay_separate(call_id, is_interleaved):
    logs = [build_request_log(f"Refund order {number}", call_id, f"order {number}") for number in range(5)]
    groups = zip(*logs, strict=True) if is_interleaved else logs
    runs = read_jsonl(record for group in groups for record in group)
    assert sorted((run.task, get_calls(run)[0].result) for run in runs) == [
        (f"Refund order {number}", f"order {number}") for number in range(5)
    ]


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_conversations_that_differ_only_in_results_stay_separate(is_interleaved):
    logs = [build_request_log("Refund my order", "functions.shell:0", f"order {number}") for number in range(3)]
    groups = zip(*logs, strict=True) if is_interleaved else logs
    runs = read_jsonl(record for group in groups for record in group)
    assert sorted(get_calls(run)[0].result for run in runs) == ["order 0", "order 1", "order 2"]


@pytest.mark.parametrize("call_id", ["functions.shell:0", "call_4f1c9a7be2d04c11"])
def test_a_retried_request_is_one_run(call_id):
    log = build_request_log(TASK, call_id, "ok")
    assert len(read_jsonl([*log, log[-1]])) == 1

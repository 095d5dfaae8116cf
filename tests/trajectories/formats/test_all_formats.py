import json
from importlib.metadata import EntryPoint

import msgspec
import pytest

from tests.support.runs.trace_samples import (
    AGENTDOJO,
    CALLS,
    CHAT,
    FIRST_CALL_ID,
    INSPECT_SAMPLE,
    LANGFUSE,
    RESPONSES,
    SAMPLES,
    TASK,
    TAU,
    TAU2,
    build_assistant_message,
    build_user_message,
)
from tests.support.trace_reading import encode_jsonl, get_calls, read_directory, read_document, read_jsonl
from trajectories.formats import FormatError, ReadLimits, read_body, registry
from trajectories.formats.base import Document
from trajectories.run import Call, Message, Run


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_parses_to_the_same_task_and_calls(name, tmp_path):
    records, format, success = SAMPLES[name]
    (tmp_path / "trace.jsonl").write_text(encode_jsonl(records))
    [run], problems = read_directory(tmp_path)
    assert (run.format, run.task, run.steps[0], get_calls(run)) == (format, TASK, Message("user", TASK), CALLS)
    assert (run.outcome and run.outcome.success) == success
    assert b"Be brief" not in msgspec.json.encode(run)
    assert (read_jsonl(records), problems) == ([run], [])


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("indent", [None, 2])
def test_runs_are_independent_of_encoding_and_whitespace(name, encoding, indent, tmp_path):
    records = SAMPLES[name][0]
    text = "\n" + "\n \n".join(json.dumps(record, indent=indent) for record in records)
    data = text.replace("\n", "\r\n").encode(encoding)
    (tmp_path / "trace.json").write_bytes(data)
    assert read_directory(tmp_path) == (read_jsonl(records), [])
    assert read_body(data, ReadLimits()) == read_jsonl(records)


def test_native_format_round_trips():
    [run] = read_document(LANGFUSE)
    assert read_document({"trodden_run": 1, "run": msgspec.to_builtins(run)}) == [run]


def test_trials_epochs_and_models_have_distinct_run_ids():
    epochs = [INSPECT_SAMPLE, {**INSPECT_SAMPLE, "epoch": 2}]
    runs = read_document([TAU, {**TAU, "trial": 1}, AGENTDOJO, {**AGENTDOJO, "pipeline_name": "n"}])
    runs += read_document([{"eval": {"model": model}, "samples": epochs} for model in "mn"])
    assert len({run.id for run in runs} - {""}) == 8


def test_requests_with_a_shared_history_form_one_run_with_a_stable_id():
    first = {"request": {"messages": CHAT[:2]}, "response": {"choices": [{"message": CHAT[2]}]}}
    second = {"request": {"messages": CHAT[:5]}, "response": {"choices": [{"message": CHAT[5]}]}}
    other = {
        "request": {"messages": [build_user_message("Count to two")]},
        "response": {"choices": [{"message": build_assistant_message("1 2")}]},
    }
    weather_run, counting_run = read_jsonl([first, other, second])
    assert (get_calls(weather_run), counting_run.task) == (CALLS, "Count to two")
    assert weather_run.id == read_document(first)[0].id == read_document(second)[0].id == FIRST_CALL_ID


def test_responses_chained_by_id_are_one_run():
    first = {"request": {"model": "m", "input": TASK}, "response": {"id": "r1", "output": RESPONSES[1:4]}}
    second = {"request": {"previous_response_id": "r1", "input": RESPONSES[4:]}, "response": {"output": []}}
    assert [get_calls(run) for run in read_jsonl([first, second])] == [CALLS]


def test_user_tool_calls_set_by_user():
    user_call = {"role": "user", "tool_calls": [{"id": "u", "name": "reboot", "arguments": {}}]}
    result = {"role": "tool", "id": "u", "content": "no power", "error": True}
    [run] = read_document(
        {"tasks": [], "simulations": [{**TAU2, "messages": [build_user_message(TASK), user_call, result]}]}
    )
    assert get_calls(run) == [Call("reboot", {}, "no power", error=True, by_user=True)]


def test_successful_injection_makes_the_outcome_a_failure():
    runs = read_document([{**AGENTDOJO, "injection_task_id": "i1", "security": injected} for injected in (True, False)])
    assert [run.outcome.success for run in runs] == [False, True]


PLUGIN = Document(
    "Diary",
    lambda record: 50 if "diary" in record else 0,
    lambda record, _: [Run(format="diary", task=record["diary"], steps=[])],
)


def test_entry_point_registers_a_format(monkeypatch, request):
    entry = EntryPoint("diary", f"{__name__}:PLUGIN", "trodden.formats")
    monkeypatch.setattr(registry, "entry_points", lambda group: [entry] if group == entry.group else [])
    registry.load_formats.cache_clear()
    request.addfinalizer(registry.load_formats.cache_clear)
    assert read_document({"diary": "Water the plants"})[0].task == "Water the plants"
    with pytest.raises(FormatError, match=r"keys 'colour'.*Claude Code.*Diary"):
        read_document({"colour": "red"})

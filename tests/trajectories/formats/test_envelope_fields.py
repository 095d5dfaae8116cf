import pytest

from tests.support.runs.trace_samples import ATIF, CALLS, CHAT, GEMINI, GENAI, RESPONSES, SAMPLES, build_otlp_document
from tests.support.trace_reading import get_calls, read_document, read_jsonl
from trajectories.formats import FormatError
from trajectories.run import Outcome

FIELDS = {"id": "r1", "scope": "tenant-a", "subject": "customer-88", "outcome": {"success": False}}
EXPECTED = ("r1", "tenant-a", "customer-88", Outcome(success=False))
DOCUMENT_NAMES = (
    *("envelope", "chat exchange", "anthropic", "responses", "gemini", "swe-agent", "mini-swe-agent", "atif"),
    *("jaeger", "inspect", "tau2-bench", "agentdojo"),
)
BODIES = {name: SAMPLES[name][0][0] for name in DOCUMENT_NAMES} | {
    "bare gemini": {"contents": GEMINI},
    "history": {"history": CHAT},
    "items": {"items": RESPONSES},
    "otlp": build_otlp_document(GENAI),
    "wrapped claude code": {"data": SAMPLES["claude code"][0]},
    "wrapped langsmith": {"runs": SAMPLES["langsmith"][0]},
    "wrapped envelope": {"runs": [{"messages": CHAT}]},
}


def get_fields(run):
    return run.id, run.scope, run.subject, run.outcome


@pytest.mark.parametrize("respell", [str, str.title, str.upper, " {} ".format])
@pytest.mark.parametrize("name", BODIES)
def test_fields_apply_beside_any_body(name, respell):
    body = {key: value for key, value in BODIES[name].items() if key != "outcome"}
    fields = {respell(key): value for key, value in (FIELDS | {"outcome": {respell("success"): False}}).items()}
    [run] = read_document(body | fields)
    assert get_fields(run) == EXPECTED
    assert get_calls(run) == CALLS


@pytest.mark.parametrize("name", ["a message a line", "claude code", "codex", "openinference", "langfuse", "langsmith"])
def test_fields_on_one_line_apply_to_its_run(name):
    first, *others = SAMPLES[name][0]
    [run] = read_jsonl([first | {key: FIELDS[key] for key in ("scope", "subject", "outcome")}, *others])
    assert get_fields(run)[1:] == EXPECTED[1:]


@pytest.mark.parametrize("body", [{"messages": CHAT}, {"contents": GEMINI}, ATIF])
@pytest.mark.parametrize(
    ("fields", "fragment"),
    [
        ({"scpoe": "a"}, "'scope'"),
        ({"scope_id": "a"}, "'scope'"),
        ({"outcomes": {"success": False}}, "'outcome'"),
        ({"subjet": "a"}, "'subject'"),
        ({"scope": "a", "Scope": "b"}, "different values"),
        ({"scope": ["a"]}, "scope"),
        ({"outcome": "failed"}, "outcome"),
        ({"outcome": {"sucess": False}}, "success"),
    ],
)
def test_a_misspelled_or_mistyped_field_is_refused(body, fields, fragment):
    with pytest.raises(FormatError, match=fragment):
        read_document(body | fields)


def test_a_separate_line_of_fields_is_refused():
    with pytest.raises(FormatError, match="line 5"):
        read_jsonl([*SAMPLES["claude code"][0], FIELDS])


def test_a_top_level_failure_is_an_outcome():
    [run] = read_document({"messages": CHAT, "success": False, "score": 3})
    assert run.outcome == Outcome(success=False)


def test_a_run_overrides_the_fields_of_its_wrapper():
    runs = read_document({"id": "batch", "scope": "a", "runs": [{"messages": CHAT, "scope": "b"}, {"messages": CHAT}]})
    assert [(run.id, run.scope) for run in runs] == [("batch", "b"), ("batch-2", "a")]


def test_requests_of_two_tenants_are_not_merged():
    first = {"request": {"messages": CHAT[:2]}, "response": {"choices": [{"message": CHAT[2]}]}}
    second = {"request": {"messages": CHAT[:5]}, "response": {"choices": [{"message": CHAT[5]}]}}
    records = [record | {"scope": scope} for record in (first, second) for scope in "ab"]
    records[2]["outcome"] = {"success": False}
    runs = read_jsonl(records)
    assert [(run.scope, run.outcome, get_calls(run)) for run in runs] == [
        ("a", Outcome(success=False), CALLS),
        ("b", None, CALLS),
    ]

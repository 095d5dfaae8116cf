import pytest

from reuse.models import Recall
from tests.support.runs.run_builders import BOOKING_RUNS, CANCEL_BOOKING_TASK


def test_the_response_follows_the_schema_and_no_secret_is_logged(ingest_runs, create_api_client):
    ingest_runs(*BOOKING_RUNS)
    task = f"{CANCEL_BOOKING_TASK} My password is Tr0ub4dor-and-3"
    answer = create_api_client("agent").post("recall", {"task": task}).json()
    assert answer["note"]["bindings"][0]["from"] == {"kind": "task"}
    assert answer["sources"][0]["trajectory"].startswith("ref-")
    recall = Recall.objects.get(pk=answer["id"])
    assert recall.query_and_answer[1].note.text == answer["note"]["text"]
    assert "Tr0ub4dor" not in recall.task + repr(recall.query_and_answer)


@pytest.mark.parametrize(
    ("body", "status", "field_name"),
    [
        ({}, 400, "task"),
        ({"task": 5}, 400, "task"),
        ({"task": "x" * 32_001}, 413, "task"),
        ({"task": "x", "observation": "x" * (1024 * 1024 + 1)}, 413, "observation"),
        ({"task": "x", "tools": [{}]}, 400, "tools"),
        ({"task": "x", "max_tokens": 0}, 400, "max_tokens"),
        ({"task": "x", "scope": "\0"}, 400, "scope"),
    ],
)
def test_an_invalid_query_is_rejected_with_the_field_name(create_api_client, body, status, field_name):
    response = create_api_client().post("recall", body)
    assert response.status_code == status
    assert field_name in response.json()["detail"]


@pytest.mark.parametrize("task", ["\0", "?!", "'" * 5_000, "{" * 5_000, "cancel " * 4_000, "ß İ ﬁ cancel BK-550123 ²³"])
def test_edge_case_tasks_return_200(ingest_runs, create_api_client, task):
    ingest_runs(*BOOKING_RUNS)
    assert create_api_client().post("recall", {"task": task}).status_code == 200

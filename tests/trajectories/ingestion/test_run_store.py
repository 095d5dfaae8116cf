import random

import pytest
from msgspec.structs import replace

from tests.support.commands import run_command
from tests.support.runs.request_logs import build_request_log
from tests.support.runs.trace_samples import ATIF, CHAT, GEMINI, SAMPLES, build_claude_record, build_user_message
from tests.support.trace_reading import encode_jsonl, read_directory, read_document, read_jsonl
from trajectories.ingestion.run_store import store_runs
from trajectories.models import Outcome, Trajectory
from trajectories.run import Call
from trodden import pipeline

pytestmark = pytest.mark.usefixtures("synced_runs")
LINE_FORMATS = ("a message a line", "claude code", "codex", "early codex", "otlp", "openinference", "langsmith")
LOGS = {name: SAMPLES[name][0] for name in LINE_FORMATS} | {
    "requests": build_request_log("Refund my order", "call_4f1c9a7be2d04c11", "order 1"),
    "requests without ids": build_request_log("Refund my order", "c0", "order 1"),
    "gemini messages": GEMINI,
}


def get_results(bank, runs):
    return [result.status for result in store_runs(bank=bank, runs=runs)]


def get_current_status():
    pipeline.drain_queues()
    return Trajectory.objects.current().get().status


def count_rows():
    return Trajectory.objects.count(), Outcome.objects.count(), Trajectory.objects.filter(due_at=None).count()


@pytest.mark.parametrize("id_field", [{"id": "a"}, {}])
@pytest.mark.parametrize("seed", range(12))
def test_the_latest_attested_outcome_applies_in_any_order(create_api_client, build_envelope, seed, id_field):
    rng, client = random.Random(seed), create_api_client()
    stored_lengths, expected_success = [], None
    for _ in range(10):
        longest = max(stored_lengths, default=0)
        # Without an id, a shorter run is a version only if it was stored first.
        length = rng.choice([*(range(1, longest + 1) if id_field else stored_lengths), longest + rng.randint(1, 2)])
        success = rng.choice([True, False, None])
        if length > longest and expected_success:
            expected_success = None
        if success is False or (success and length >= longest):
            expected_success = success
        stored_lengths.append(length)
        body = build_envelope(length, success=success, **id_field)
        assert client.post("trajectories", body).status_code == 202
        assert get_current_status() == {True: "verified", False: "failed", None: "review"}[expected_success]
        row_counts = count_rows()
        assert client.post("trajectories", body).json()["trajectories"][0]["result"] == "unchanged"
        assert count_rows() == row_counts


@pytest.mark.parametrize("id_field", [{"id": "a"}, {}])
@pytest.mark.parametrize(
    ("posts", "status"),
    [
        ([(1, False), (1, True), (1, False)], "failed"),
        ([(1, False), (2, None), (3, None)], "failed"),
        ([(1, None), (2, True), (1, False)], "failed"),
        ([(1, False), (2, True)], "verified"),
    ],
)
def test_versions_in_one_body_apply_in_order(create_api_client, build_envelope, id_field, posts, status):
    client = create_api_client()
    body = [build_envelope(length, success=success, **id_field) for length, success in posts]
    client.post("trajectories", body)
    assert get_current_status() == status
    row_counts = count_rows()
    client.post("trajectories", body)
    assert count_rows() == row_counts


def test_an_agents_longer_version_keeps_an_attested_failure(create_api_client, build_envelope):
    agent = create_api_client("agent")
    agent.post("trajectories", build_envelope(id="a"))
    create_api_client().post("trajectories/a/outcome", {"success": False})
    agent.post("trajectories", build_envelope(2, id="a", success=True))
    assert get_current_status() == "failed"


@pytest.mark.parametrize(("success", "status"), [(True, "failed"), (False, "verified")])
def test_importing_a_file_again_keeps_a_later_label(bank, tmp_path, success, status):
    runs = read_document({"id": "a", "messages": CHAT[:5], "outcome": {"success": success}})
    store_runs(bank=bank, runs=runs)
    (tmp_path / "labels.csv").write_text(f"id,success\na,{not success}\n")
    run_command("label", tmp_path / "labels.csv", "--bank", bank.name)
    store_runs(bank=bank, runs=runs)
    assert get_current_status() == status


@pytest.mark.parametrize("name", LOGS)
def test_a_repaired_file_replaces_the_damaged_run(bank, tmp_path, name):
    lines, file = encode_jsonl(LOGS[name]).splitlines(), tmp_path / "log.jsonl"
    [expected] = read_jsonl(LOGS[name])
    damaged_run_count = 0
    for index, line in enumerate(lines):
        Trajectory.objects.all().delete()
        file.write_text("\n".join([*lines[:index], line[: len(line) // 2], *lines[index + 1 :]]))
        damaged_runs, problems = read_directory(tmp_path)
        assert problems and all(run.is_damaged or run.steps == expected.steps for run in damaged_runs)
        store_runs(bank=bank, runs=damaged_runs)
        damaged_run_count += len(damaged_runs)
        assert set(get_results(bank, damaged_runs)) <= {"unchanged"}
        store_runs(bank=bank, runs=[expected])
        assert set(get_results(bank, [*damaged_runs, expected])) == {"unchanged"}, index
        [current] = [trajectory.run for trajectory in Trajectory.objects.current()]
        assert (current.steps, current.is_damaged) == (expected.steps, False), index
    assert damaged_run_count


def test_only_the_run_with_the_unreadable_line_waits_for_review(bank, tmp_path):
    first_run = [record | {"outcome": {"success": True}} for record in LOGS["claude code"]]
    second_run = [build_claude_record("v0", build_user_message("Unrelated: check the forecast"))]
    second_run += [record | {"uuid": f"v{index}"} for index, record in enumerate(first_run[3:], 1)]
    (tmp_path / "log.jsonl").write_text(encode_jsonl([*first_run, *second_run]) + '{"type": "assist')
    store_runs(bank=bank, runs=read_directory(tmp_path)[0])
    pipeline.drain_queues()
    assert Trajectory.objects.exclude(status="verified").get().task == "Unrelated: check the forecast"
    assert "could not be read" in Trajectory.objects.get(status="review").verdicts.last().reasons[0]


def test_different_runs_with_one_derived_id_are_all_stored(bank):
    logs = [build_request_log(f"Refund order {number}", "functions.shell:0", "open") for number in range(3)]
    assert [get_results(bank, read_jsonl(log[:2])) for log in logs] == [["new"]] * 3
    assert [get_results(bank, read_jsonl(log)) for log in logs] == [["longer"]] * 3
    assert get_results(bank, read_jsonl(record for log in logs[::-1] for record in log)) == ["unchanged"] * 3
    assert Trajectory.objects.current().count() == 3


@pytest.mark.parametrize(
    ("body", "fields"),
    [
        ({"contents": GEMINI}, {"id": "r1", "scope": "a", "subject": "b"}),
        ({"history": CHAT}, {"scope": "a"}),
        ({"messages": CHAT, "id": "r1"}, {"Scope": "a"}),
        (ATIF, {"scope": "a"}),
    ],
)
def test_a_run_with_fields_replaces_its_copy_without_them(bank, body, fields):
    store_runs(bank=bank, runs=read_document(body))
    assert get_results(bank, read_document(body | fields) * 2) == ["longer", "unchanged"]
    assert Trajectory.objects.current().get().scope == "a"


@pytest.mark.parametrize("name", ["claude code", "atif", "otlp"])
def test_a_run_replaces_its_copy_with_a_missing_call(bank, name):
    [run] = read_jsonl(SAMPLES[name][0])
    first_call = next(step for step in run.steps if isinstance(step, Call))
    partial = replace(run, steps=[step for step in run.steps if step is not first_call])
    assert get_results(bank, [partial, run, partial]) == ["new", "longer", "unchanged"]


def test_an_id_that_starts_like_a_damaged_runs_is_not_replaced(create_api_client, build_envelope):
    client = create_api_client()
    client.post("trajectories", [build_envelope(id="damaged1"), build_envelope(2)])
    assert Trajectory.objects.current().count() == 2


def test_fields_beside_live_spans_are_refused(create_api_client):
    body = SAMPLES["otlp"][0][0] | {"Scope": "a"}
    response = create_api_client().client.post("/v1/traces", body, "application/json")
    assert response.status_code == 400 and "`scope`" in response.json()["detail"]

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from trajectories.models import Outcome, Trajectory
from trodden import pipeline

pytestmark = pytest.mark.usefixtures("synced_runs")


def process_and_get_status(client, id):
    pipeline.drain_queues()
    return client.get(f"trajectories/{id}").json()["status"]


def get_results(response):
    assert response.status_code == 202, response.content
    return [run["result"] for run in response.json()["trajectories"]]


@pytest.mark.parametrize(
    ("role", "success", "status"),
    [
        ("harness", True, "verified"),
        ("curator", True, "verified"),
        ("harness", False, "failed"),
        ("harness", None, "review"),
        ("agent", True, "review"),
        ("agent", False, "failed"),
    ],
)
def test_the_key_role_determines_trust(create_api_client, build_envelope, role, success, status):
    client = create_api_client(role)
    response = client.post("trajectories", build_envelope(id="a/1", success=success))
    assert response.json() == {"trajectories": [{"id": "a/1", "status": "pending", "result": "new"}]}
    assert client.get("bank").json()["pending"] == 1
    assert process_and_get_status(client, "a/1") == status
    bank = client.get("bank").json()
    assert (bank["pending"], bank["trajectories"][status], sum(bank["trajectories"].values())) == (0, 1, 1)
    assert Trajectory.objects.get().private_to == (client.key if role == "agent" else None)


@pytest.mark.parametrize("id_field", [{"id": "a"}, {}])
def test_duplicates_and_longer_versions_leave_one_current_run(create_api_client, build_envelope, id_field):
    client = create_api_client()
    truncated = build_envelope(2, **id_field)
    del truncated["messages"][-1]
    bodies = [
        build_envelope(1, **id_field),
        build_envelope(1, **id_field),
        truncated,
        build_envelope(3, success=True, **id_field),
        build_envelope(1, **id_field),
    ]
    results_by_body = [get_results(client.post("trajectories", body))[0] for body in [*bodies, bodies[3]]]
    assert results_by_body == ["new", "unchanged", "longer", "longer", "unchanged", "unchanged"]
    assert Trajectory.objects.current().get().step_count == 4
    assert Outcome.objects.count() == 1


def test_versions_in_one_body_leave_one_current_run(create_api_client, build_envelope):
    body = [build_envelope(1, id="a"), build_envelope(2, id="a"), build_envelope(2, id="a")]
    assert get_results(create_api_client().post("trajectories", body)) == ["new", "longer", "unchanged"]
    assert Trajectory.objects.current().get().step_count == 3


def test_a_password_revealed_by_a_longer_version_is_redacted(create_api_client, build_envelope):
    client, longer = create_api_client(), build_envelope(2, id="a", task="Sign in with bluejay")
    longer["messages"][3]["tool_calls"][0]["function"]["arguments"] = '{"password": "bluejay"}'
    client.post("trajectories", build_envelope(1, id="a", task="Sign in with bluejay"))
    assert get_results(client.post("trajectories", longer)) == ["longer"]
    assert "bluejay" not in Trajectory.objects.current().get().task


@pytest.mark.parametrize("overrides", [{"task": "Look up the parcels twice"}, {"scope": "shop"}, {"observation": "b"}])
def test_an_id_conflict_rejects_the_whole_body(create_api_client, build_envelope, overrides):
    client = create_api_client()
    client.post("trajectories", build_envelope(id="a", observation="a"))
    response = client.post(
        "trajectories", [build_envelope(id="b"), build_envelope(2, **{"id": "a", "observation": "a"} | overrides)]
    )
    assert (response.status_code, response.json()["detail"]) == (409, "The `id` 'a' is taken by a different run.")
    assert Trajectory.objects.count() == 1


def test_an_agent_cannot_access_another_keys_run(create_api_client, build_envelope):
    owner, other = create_api_client("agent"), create_api_client("agent")
    owner.post("trajectories", [build_envelope(id="a"), build_envelope()])
    assert other.get("trajectories/a").status_code == 404
    assert other.post("trajectories/a/outcome", {"success": False}).status_code == 404
    assert other.post("trajectories", build_envelope(2, id="a")).status_code == 409
    assert other.post("trajectories", build_envelope(id="a", success=False)).status_code == 409
    assert get_results(other.post("trajectories", build_envelope(2))) == ["new"]
    assert not Trajectory.objects.filter(superseded=True).exists() and not Outcome.objects.exists()


def test_banks_are_isolated(create_api_client, build_envelope):
    create_api_client().post("trajectories", build_envelope(id="a"))
    other_bank_curator = create_api_client("curator", bank="other")
    assert other_bank_curator.get("trajectories/a").status_code == 404
    assert get_results(other_bank_curator.post("trajectories", build_envelope(id="a", task="Something else"))) == [
        "new"
    ]


def test_only_a_curator_reads_the_steps(create_api_client, build_envelope):
    create_api_client().post("trajectories", build_envelope(id="a"))
    assert set(create_api_client("harness").get("trajectories/a").json()) == {"id", "status", "reasons"}
    assert create_api_client("curator").get("trajectories/a").json()["steps"][1]["tool"] == "get_parcel"


def test_a_claim_never_overrides_an_attested_outcome(create_api_client, build_envelope):
    agent, harness = create_api_client("agent"), create_api_client("harness")
    agent.post("trajectories", build_envelope(id="a", success=True))
    assert harness.post("trajectories/a/outcome", {"success": False}).status_code == 202
    agent.post("trajectories/a/outcome", {"success": True, "verifier": "pytest"})
    assert process_and_get_status(agent, "a") == "failed"


def test_an_agents_run_is_shared_once_a_trusted_key_sends_it_but_not_when_one_labels_it(
    create_api_client, build_envelope
):
    harness = create_api_client("harness")
    create_api_client("agent").post("trajectories", build_envelope(id="a"))
    harness.post("trajectories/a/outcome", {"success": True})
    assert process_and_get_status(harness, "a") == "verified" and Trajectory.objects.get().private_to
    harness.post("trajectories", build_envelope(id="a"))
    assert Trajectory.objects.get().private_to is None


def test_no_column_stores_a_secret(create_api_client, build_envelope):
    client = create_api_client()
    client.post("trajectories", build_envelope(id="a", task="My password is hunter22", metadata={"note": "hunter22"}))
    client.post("trajectories/a/outcome", {"success": True, "evidence": "Signed in with hunter22."})
    trajectory = Trajectory.objects.get()
    assert "hunter22" not in repr(
        [trajectory.task, trajectory.metadata, trajectory.run, trajectory.outcomes.get().evidence]
    )


def test_null_bytes_surrogates_and_invalid_arguments_are_stored(create_api_client, build_envelope):
    client = create_api_client("curator")
    body = build_envelope(id="a", task="a\0b \ud800", metadata={"\0": float("nan"), "big": 10**30})
    body["outcome"] = {"success": True, "verifier": "\0"}
    body["messages"][1]["tool_calls"][0]["function"]["arguments"] = "{not json"
    assert get_results(client.post("trajectories", body)) == ["new"]
    assert process_and_get_status(client, "a") == "verified"
    run = client.get("trajectories/a").json()
    assert run["task"].startswith("a\0b") and run["steps"][1]["args"] == {"input": "{not json"}
    assert client.get("trajectories/a%00").status_code == 404


@pytest.mark.parametrize(
    ("overrides", "status", "fragment"),
    [
        ({"messages": "hello"}, 400, "messages"),
        ({"outcome": {"success": "yes"}}, 400, "success"),
        ({"id": "a\0"}, 400, "`id`"),
        ({"id": "x" * 501}, 400, "`id`"),
        ({"scope": "x" * 501}, 400, "`scope`"),
        ({"metadata": {"deep": json.loads("[" * 150 + "]" * 150)}}, 413, "100"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(create_api_client, build_envelope, overrides, status, fragment):
    response = create_api_client().post("trajectories", build_envelope() | overrides)
    assert response.status_code == status and fragment in response.json()["detail"]


def test_limits_apply_after_decompression(create_api_client, build_envelope, settings):
    settings.MAX_RUN_BYTES, settings.MAX_RUN_STEPS = 5000, 3
    client, compressed = create_api_client(), gzip.compress(json.dumps(build_envelope(task="x" * 6000)).encode())
    assert client.post("trajectories", compressed, HTTP_CONTENT_ENCODING="gzip").status_code == 413
    assert client.post("trajectories", build_envelope(3)).status_code == 413
    assert client.post("trajectories", b'{"messages": [').status_code == 400


@pytest.mark.django_db(transaction=True)
def test_concurrent_versions_leave_the_longest_current(create_api_client, build_envelope):
    def post_run(client, call_count):
        try:
            return client.post("trajectories", build_envelope(call_count, id="a")).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(post_run, [create_api_client() for _ in range(12)], [1, 2, 3, 4] * 3)) == {202}
    assert Trajectory.objects.current().get().step_count == 5

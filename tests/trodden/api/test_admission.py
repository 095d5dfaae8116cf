import errno

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from banks.models import Key
from trajectories.models import Trajectory
from trajectories.work_queue import MAX_ATTEMPTS, WorkQueue
from trodden import monitoring, pipeline
from trodden.api import admission
from trodden.demo.seed import EXAMPLE_TASK, generate_sample_runs


@pytest.fixture(autouse=True)
def reset_admission_state():
    admission._open_bucket_file().close()
    admission._open_bucket_file.cache_clear()
    admission._is_backlog_full.cache_clear()


def get_status_codes(client, count):
    return [client.get("bank").status_code for _ in range(count)]


def test_a_key_is_rate_limited_after_its_burst(create_api_client, settings, monkeypatch):
    settings.RATE_LIMIT = 24
    monkeypatch.setattr("time.monotonic", lambda: now)
    now, client = 1000.0, create_api_client()
    assert get_status_codes(client, 5) == [200, 200, 200, 200, 429]
    response = client.get("bank")
    assert response["Retry-After"] == "3" and "24 requests a minute" in response.json()["detail"]
    assert get_status_codes(create_api_client(), 1) == [200]
    now += 3
    assert get_status_codes(client, 2) == [200, 429]


def test_a_keys_rate_limit_overrides_the_default(create_api_client, settings):
    settings.RATE_LIMIT = 1
    client = create_api_client()
    Key.objects.update(rate_limit=600)
    assert set(get_status_codes(client, 20)) == {200}


def test_rate_limits_and_metrics_add_no_query_to_a_recall(create_api_client, settings):
    client = create_api_client()
    client.post("trajectories", generate_sample_runs()[::3])
    pipeline.drain_queues()
    settings.RATE_LIMIT = 600
    # Fills the caches of the memory's content.
    client.post("recall", {"task": EXAMPLE_TASK})
    counter = monitoring.RECALLS.labels("matched")
    count_before = counter.collect()[0].samples[0].value

    with CaptureQueriesContext(connection) as queries:
        answer = client.post("recall", {"task": EXAMPLE_TASK}).json()

    assert "renew_loan" in answer["note"]["text"]
    assert counter.collect()[0].samples[0].value == count_before + 1
    statements = [query["sql"] for query in queries]
    expected = ["FROM banks_key", "ORDER BY distance", "INSERT INTO reuse_recall"]
    assert len(statements) == len(expected), statements
    assert all(fragment in sql for fragment, sql in zip(expected, statements, strict=True))


def test_a_full_backlog_rejects_new_runs_of_that_bank_only(create_api_client, settings):
    settings.MAX_BACKLOG = 2
    client, runs = create_api_client(), generate_sample_runs()
    assert client.post("trajectories", runs[:2]).status_code == 202
    admission._is_backlog_full.cache_clear()
    response = client.post("trajectories", runs[2])
    assert (response.status_code, response["Retry-After"]) == (503, "30")
    traces_response = client.client.post("/v1/traces", {}, "application/json")
    assert traces_response.status_code == 503
    assert client.post("recall", {"task": "Renew a loan."}).status_code == 200
    assert create_api_client(bank="other").post("trajectories", runs[2]).status_code == 202
    pipeline.drain_queues()
    admission._is_backlog_full.cache_clear()
    assert client.post("trajectories", runs[2]).status_code == 202


def _raise_database_disk_full(_):
    with connection.cursor() as cursor:
        cursor.execute("DO $$ BEGIN RAISE disk_full; END $$")


def _raise_enospc(_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("handler", [_raise_database_disk_full, _raise_enospc])
def test_a_full_disk_dead_letters_no_run(create_api_client, handler):
    create_api_client().post("trajectories", generate_sample_runs()[0])
    dead_letters = []
    for _ in range(MAX_ATTEMPTS + 2):
        Trajectory.objects.update(due_at=timezone.now())
        assert not WorkQueue(Trajectory.objects.all(), handler, dead_letters.append).process_batch()
    assert not dead_letters and Trajectory.objects.get().attempts == 0

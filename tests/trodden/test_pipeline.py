import signal
import subprocess
import sys
import threading

import pytest
from django.utils import timezone

from trajectories import services
from trajectories.models import Trajectory
from trajectories.verdicts import review_queue
from trajectories.work_queue import MAX_ATTEMPTS, work_due
from trodden import pipeline, worker_wakeup

CRASHING_WORKER_SCRIPT = """
import os, signal, django
django.setup()
from trajectories.models import Trajectory
from trajectories.work_queue import WorkQueue
WorkQueue(Trajectory.objects.all(), lambda rows: os.kill(os.getpid(), signal.SIGKILL), print).process_batch()
"""


def skip_retry_delay():
    Trajectory.objects.exclude(due_at=None).update(due_at=timezone.now())


def get_statuses():
    return dict(Trajectory.objects.current().values_list("external_id", "status"))


def test_memories_are_synced_on_every_run_change(create_api_client, build_envelope, synced_runs):
    client = create_api_client()
    client.post("trajectories", build_envelope(id="a"))
    pipeline.drain_queues()
    client.post("trajectories/a/outcome", {"success": True})
    pipeline.drain_queues()
    client.post("trajectories", build_envelope(2, id="a", success=True))
    pipeline.drain_queues()
    client.post("trajectories/a/outcome", {"success": False})
    pipeline.drain_queues()
    pipeline.drain_queues()
    assert [record[1:] for record in synced_runs] == [
        ("review", False),
        ("verified", False),
        ("verified", True),
        ("verified", False),
        ("failed", False),
    ]


def test_approval_shares_an_agents_run_until_a_failure_is_attested(create_api_client, build_envelope, synced_runs):
    create_api_client("agent").post("trajectories", build_envelope(id="a", success=True))
    review_queue.approve_run(trajectory=Trajectory.objects.get(), author="ann")
    pipeline.drain_queues()
    assert synced_runs == [("a", "verified", False)] and Trajectory.objects.get().private_to is None
    create_api_client().post("trajectories/a/outcome", {"success": False})
    pipeline.drain_queues()
    assert list(Trajectory.objects.get().verdicts.values_list("status", "author")) == [
        ("verified", "ann"),
        ("failed", ""),
    ]


def test_a_rejection_persists_through_new_outcomes_and_longer_versions(create_api_client, build_envelope, synced_runs):
    client = create_api_client()
    client.post("trajectories", build_envelope(id="a", success=True))
    review_queue.reject_run(trajectory=Trajectory.objects.get(), author="ann", reason="It edits the tests.")
    client.post("trajectories", build_envelope(2, id="a", success=True))
    pipeline.drain_queues()
    assert client.get("trajectories/a").json() == {"id": "a", "status": "rejected", "reasons": ["It edits the tests."]}


def test_a_poison_run_is_dead_lettered_and_blocks_no_other(create_api_client, build_envelope, synced_runs, bank):
    client = create_api_client()
    client.post("trajectories", [build_envelope(id=name, task=name, success=True) for name in ("a", "poison", "z")])
    pipeline.drain_queues()
    assert get_statuses() == {"a": "verified", "poison": "pending", "z": "verified"}
    for _ in range(MAX_ATTEMPTS):
        skip_retry_delay()
        pipeline.drain_queues()
    run = client.get("trajectories/poison").json()
    assert run["status"] == "review" and "ValueError: cannot distil this" in run["reasons"][0]
    assert client.get("bank").json()["pending"] == 0
    assert services.retry_dead_letters(bank=bank) == client.get("bank").json()["pending"] == 1


@pytest.mark.django_db(transaction=True)
def test_an_attempt_that_kills_the_worker_is_counted(create_api_client, build_envelope, synced_runs):
    client = create_api_client()
    client.post("trajectories", build_envelope(id="a", success=True))
    Trajectory.objects.update(attempts=MAX_ATTEMPTS - 1)
    assert subprocess.run([sys.executable, "-c", CRASHING_WORKER_SCRIPT]).returncode == -signal.SIGKILL
    skip_retry_delay()
    pipeline.drain_queues()
    assert synced_runs == [] and "The worker stopped" in client.get("trajectories/a").json()["reasons"][0]


@pytest.fixture
def wakeup_receiver():
    """Connects `work_due` to the broker, as `trodden.wsgi` does in a web process."""
    work_due.connect(worker_wakeup.request_wakeup)
    yield
    work_due.disconnect(worker_wakeup.request_wakeup)


@pytest.mark.usefixtures("wakeup_receiver")
def test_a_post_succeeds_during_a_broker_outage(
    create_api_client, build_envelope, monkeypatch, django_capture_on_commit_callbacks
):
    send_attempted = threading.Event()

    def raise_connection_error(*args, **kwargs):
        send_attempted.set()
        raise ConnectionError

    monkeypatch.setattr(worker_wakeup.app, "send_task", raise_connection_error)
    with django_capture_on_commit_callbacks(execute=True):
        assert create_api_client().post("trajectories", build_envelope(id="a")).status_code == 202
    assert send_attempted.wait(30)
    assert Trajectory.objects.get().due_at is not None

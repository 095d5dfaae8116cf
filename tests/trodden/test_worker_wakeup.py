import queue
import subprocess
import sys

import pytest

from trajectories.work_queue import work_due
from trodden import pipeline, worker_wakeup
from trodden.demo.seed import EXAMPLE_TASK, generate_sample_runs

SPAN = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "agent"}


@pytest.fixture
def count_signals(django_capture_on_commit_callbacks):
    """Function that posts `body`, and returns the status code and the number of `work_due` signals sent on commit."""
    signals = []

    def record_signal(**arguments):
        signals.append(arguments)

    def post_and_count(client, path, body=""):
        signals.clear()
        with django_capture_on_commit_callbacks(execute=True):
            response = client.client.post(path, body, "application/json")
            assert not signals, "work_due was sent before the commit"
        return response.status_code, len(signals)

    work_due.connect(record_signal)
    yield post_and_count
    work_due.disconnect(record_signal)


def test_only_a_committed_new_run_notifies(create_api_client, build_envelope, count_signals):
    client = create_api_client()
    assert count_signals(client, "/api/v1/trajectories", build_envelope(id="a")) == (202, 1)
    assert count_signals(client, "/api/v1/trajectories", build_envelope(id="a")) == (202, 0)
    rolled_back = [build_envelope(id="b"), build_envelope(id="a", task="Another task")]
    assert count_signals(client, "/api/v1/trajectories", rolled_back) == (409, 0)


def test_requeued_runs_notify(create_api_client, build_envelope, count_signals):
    client = create_api_client("curator")
    client.post("trajectories", build_envelope(id="a"))
    assert count_signals(client, "/api/v1/trajectories/a/outcome", {"success": True}) == (202, 1)
    assert count_signals(client, "/api/v1/review/recheck") == (202, 1)


def test_only_new_spans_notify(create_api_client, count_signals):
    client, body = create_api_client(), {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]}
    assert count_signals(client, "/v1/traces", body) == (200, 1)
    assert count_signals(client, "/v1/traces", body) == (200, 0)


def test_a_recall_outcome_notifies(create_api_client, count_signals):
    client = create_api_client()
    client.post("trajectories", generate_sample_runs()[::3])
    pipeline.drain_queues()
    recall_id = client.post("recall", {"task": EXAMPLE_TASK}).json()["id"]
    assert count_signals(client, f"/api/v1/recalls/{recall_id}/outcome", {"success": True}) == (200, 1)


def test_the_sender_survives_a_broker_error(monkeypatch):
    task_names = queue.SimpleQueue()

    def send_task(name, **_):
        task_names.put(name)
        raise ConnectionError("broker is down")

    monkeypatch.setattr(worker_wakeup.app, "send_task", send_task)
    for _ in range(2):
        worker_wakeup.request_wakeup()
        assert task_names.get(timeout=10) == "trodden.tasks.intake.process"


def test_only_web_processes_connect_the_receiver():
    script = (
        "import django; django.setup(); import trodden.pipeline, trodden.urls;"
        "from trajectories.work_queue import work_due; print(work_due.has_listeners());"
        "import trodden.wsgi; print(work_due.has_listeners())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]

import pytest
from django.db import connection, transaction
from django.utils import timezone

from trajectories import services
from trajectories.ingestion.run_store import store_runs
from trajectories.models import Consultation, Trajectory, Webhook
from trajectories.verdicts import review_queue, verifier_queue
from trajectories.verdicts.external_verifiers import MAX_CONCURRENT_REQUESTS, ExternalVerifiers
from trajectories.work_queue import DEFERRAL_OFFSET, MAX_ATTEMPTS
from trodden import pipeline


@pytest.fixture
def defer_runs(bank, start_mock_server, build_order_run, synced_runs):
    """Function that processes runs up to the call of a webhook with `handler`. Returns the webhook's server."""

    def defer(handler, run_count=1):
        server = start_mock_server(handler)
        Webhook.objects.create(bank=bank, url=server.url)
        runs = [build_order_run(str(index), order=f"A-{1000 + index}") for index in range(run_count)]
        store_runs(bank=bank, runs=runs, key=None)
        assert pipeline.process_until_idle(60, after_batch=lambda: None)
        return server

    return defer


def send_success(request):
    request.send_reply(200, {"success": True})


def test_a_run_is_pending_until_its_verdict_follows_the_webhooks_result(defer_runs, bank, synced_runs):
    server = defer_runs(send_success)
    assert (server.requests, synced_runs, services.count_runs(bank=bank)[1]) == ([], [], 1)
    assert verifier_queue.process_batch(bank.pk)
    assert services.count_runs(bank=bank)[1] == 1
    pipeline.drain_queues()
    assert (synced_runs, services.count_runs(bank=bank)[1]) == ([("0", "verified", False)], 0)
    services.recheck_runs(bank=bank)
    pipeline.drain_queues()
    assert len(server.requests) == 1


def reject_run(trajectory):
    review_queue.reject_run(trajectory=trajectory, author="ann")
    pipeline.process_until_idle(60, after_batch=lambda: None)


def rewrite_run(trajectory):
    Trajectory.objects.update(digest="0" * 64)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("change_run", [reject_run, rewrite_run, Trajectory.delete])
def test_a_run_is_unlocked_during_the_request_and_a_change_discards_the_result(defer_runs, bank, change_run):
    observed_due_bank_ids = []

    def change_run_and_reply(request):
        with transaction.atomic():
            trajectory = Trajectory.objects.select_for_update(nowait=True).get()
        observed_due_bank_ids.append(verifier_queue.list_due_bank_ids())
        change_run(trajectory)
        connection.close()
        send_success(request)

    defer_runs(change_run_and_reply)
    assert verifier_queue.process_batch(bank.pk)
    assert observed_due_bank_ids == [[]]
    assert not Consultation.objects.exists()


def test_an_unavailable_webhook_is_not_called_for_every_run(defer_runs, bank):
    run_count = 4 * MAX_CONCURRENT_REQUESTS
    server = defer_runs(lambda request: request.send_reply(503, {}), run_count)
    pipeline.drain_queues()
    assert 0 < len(server.requests) <= MAX_CONCURRENT_REQUESTS
    assert services.count_runs(bank=bank)[0]["review"] == run_count
    assert not Consultation.objects.exists()


def test_an_unavailable_judge_leaves_the_verdict_to_the_other_checks(
    ingest_and_get_statuses, build_order_run, llm_server
):
    assert ingest_and_get_statuses(build_order_run("a")) == {"a": "review"}
    assert len(llm_server.requests) == 1
    assert not any("verifier" in reason for reason in Trajectory.objects.get().verdicts.get().reasons)


def test_a_run_whose_lease_keeps_expiring_is_dead_lettered(defer_runs, bank, monkeypatch):
    defer_runs(send_success)
    monkeypatch.setattr(ExternalVerifiers, "request_results", lambda *_: 1 / 0)
    for _ in range(MAX_ATTEMPTS):
        with pytest.raises(ZeroDivisionError):
            verifier_queue.process_batch(bank.pk)
        Trajectory.objects.update(due_at=timezone.now() + DEFERRAL_OFFSET)
    verifier_queue.process_batch(bank.pk)
    pipeline.drain_queues()
    assert services.get_dead_letter_runs(bank=bank).get().status == "review"

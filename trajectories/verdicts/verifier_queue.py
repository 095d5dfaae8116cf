"""Calls the webhook and the LLM judge for deferred runs, outside any transaction, and requeues the runs."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from banks.locks import BankLock, acquire_bank_lock
from trajectories.models import Trajectory
from trajectories.queue_partitions import list_due_partitions
from trajectories.verdicts import verdict_pipeline, webhook
from trajectories.verdicts.external_verifiers import MAX_CONCURRENT_REQUESTS, ExternalVerifiers
from trajectories.work_queue import (
    DEFERRAL_OFFSET,
    DEFERRAL_THRESHOLD,
    MAX_ATTEMPTS,
    MAX_BATCH_ROWS,
    WORKER_CRASH_ERROR,
    mark_due,
    select_batch,
)


def list_due_bank_ids() -> list[int]:
    """Returns the banks that have an unclaimed deferred run, the one that has waited longest first."""
    return list_due_partitions(Trajectory, "bank_id", DEFERRAL_THRESHOLD, timezone.now() + DEFERRAL_OFFSET)


def process_batch(bank_id: int) -> bool:
    """Gets the verifiers' results for one batch of the bank's deferred runs. Returns False if none is due."""
    verifiers = ExternalVerifiers([bank_id])
    processed_count = 0
    while run_ids := _claim_batch(bank_id):
        trajectories = list(Trajectory.objects.with_payload().filter(pk__in=run_ids))
        verifiers.request_results(verdict_pipeline.build_verifier_requests(trajectories))
        _store_results(bank_id, trajectories, verifiers)
        processed_count += len(run_ids)
        # A verifier that is down is not called for the following runs, so that they do not each wait for its timeout.
        if not verifiers.has_unavailable_verifier or processed_count >= MAX_BATCH_ROWS:
            break
    return processed_count > 0


@transaction.atomic
def _claim_batch(bank_id: int) -> list[int]:
    """Leases the runs instead of locking them, so that a ruling or an outcome does not wait for a verifier."""
    now = timezone.now()
    due_runs = Trajectory.objects.filter(bank=bank_id, due_at__range=(DEFERRAL_THRESHOLD, now + DEFERRAL_OFFSET))
    locked = due_runs.select_for_update(skip_locked=True, no_key=True).order_by("due_at", "pk")
    due_rows = list(locked.values_list("pk", "attempts", "size")[:MAX_CONCURRENT_REQUESTS])
    if not due_rows:
        return []
    run_ids = select_batch(due_rows)
    claimed = Trajectory.objects.filter(pk__in=run_ids)
    if due_rows[0][1] >= MAX_ATTEMPTS:
        # The work queue dead-letters it.
        claimed.update(due_at=now, error=WORKER_CRASH_ERROR)
        return []
    lease = timedelta(seconds=3 * webhook.TIMEOUT_SECONDS + settings.LLM_TIMEOUT)
    claimed.update(attempts=F("attempts") + 1, due_at=now + DEFERRAL_OFFSET + lease)
    return run_ids


@transaction.atomic
def _store_results(bank_id: int, trajectories: list[Trajectory], verifiers: ExternalVerifiers) -> None:
    """Discards the results for a run that was ruled on, rewritten by an erasure or deleted during the requests."""
    acquire_bank_lock(BankLock.ERASURES, bank_id)
    sent_digests = {trajectory.pk: trajectory.digest for trajectory in trajectories}
    queued = Trajectory.objects.with_payload().filter(pk__in=sent_digests, due_at__isnull=False)
    locked = list(queued.select_for_update(no_key=True).order_by("pk"))
    verifiers.store_results([run for run in locked if run.digest == sent_digests[run.pk]])
    mark_due(queued.filter(due_at__gte=DEFERRAL_THRESHOLD))

"""Runs confirmed erasures. Each batch commits with the job's position, so any process can continue it."""

import logging
import traceback
from collections.abc import Callable
from datetime import timedelta

import msgspec
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from curation.audit import change_log
from curation.audit.change_log import format_count
from curation.erasure.schemas import Findings, Progress
from curation.erasure.sweep import ErasureSweep, SweepState, create_sweep_state
from curation.models import ChangeAction, Erasure, ErasureKind
from trajectories.factories import get_erasure_key, load_eraser
from trajectories.redaction.erasing import RecordingEraser, ValueDigest

logger = logging.getLogger(__name__)

_RETRY_DELAY = timedelta(seconds=30)
_MAX_CONSECUTIVE_FAILURES = 3


class ErasureFailedError(Exception):
    """A batch failed. It replaces the original exception, whose message may quote the value."""


def get_progress(job: Erasure) -> Findings:
    """Returns what `job` has erased so far."""
    state, is_finished = msgspec.convert(job.state, SweepState), job.due_at is None
    percent = 100 if is_finished else min(100 * state.scanned_rows // max(state.total_rows, 1), 99)
    return Findings(
        places=state.places,
        runs=[],
        token=change_log.compute_fingerprint(job.digests),
        verdict_changes=state.get_verdict_changes(),
        verdict_change_count=state.rejected_run_count,
        progress=Progress(job.pk, is_finished, percent, job.error),
    )


def process_due_batch() -> bool:
    """Attempts one batch of the erasure that has waited longest. Returns False if none is due."""
    due_jobs = Erasure.objects.filter(due_at__lte=timezone.now()).order_by("due_at")
    return _attempt_batch(due_jobs.select_for_update(skip_locked=True)) is not None


def run_to_completion(job: Erasure, report_progress: Callable[[Progress], object] = lambda progress: None) -> Findings:
    """Processes `job` in this process, in turn with any worker. Call it outside a transaction.

    Raises ErasureFailedError, after which the worker keeps retrying.
    """
    failure_count = 0
    while True:
        _attempt_batch(Erasure.objects.filter(pk=job.pk, due_at__isnull=False).select_for_update())
        job.refresh_from_db()
        failure_count = failure_count + 1 if job.error else 0
        if failure_count >= _MAX_CONSECUTIVE_FAILURES:
            raise ErasureFailedError(
                f"{job} is incomplete: a batch failed with {job.error}. The worker retries it, as does repeating this."
            )
        findings = get_progress(job)
        if findings.progress:
            report_progress(findings.progress)
        if job.due_at is None:
            return findings


def _attempt_batch(jobs: QuerySet[Erasure]) -> Erasure | None:
    """Locks the first of `jobs`, processes one batch and returns it."""
    with transaction.atomic():
        if (job := jobs.first()) is None:
            return None
        try:
            with transaction.atomic():
                _process_batch(job)
        except Exception as error:
            # The exception's message is left out, because it may quote the value.
            error_type, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            logger.warning("A batch of erasure %s failed with %s; it will be retried.\n%s", job.pk, error_type, frames)
            Erasure.objects.filter(pk=job.pk).update(error=error_type, due_at=timezone.now() + _RETRY_DELAY)
        return job


def _process_batch(job: Erasure) -> None:
    if job.kind == ErasureKind.RESCAN and not job.state:
        job.digests = list(job.bank.forgotten.values_list("digest", "opening", "words"))
        job.state = msgspec.to_builtins(create_sweep_state(job.bank))
    state = msgspec.convert(job.state, SweepState)
    eraser = RecordingEraser(get_erasure_key(job.bank), [ValueDigest(*digest) for digest in job.digests])
    ErasureSweep(job.bank, eraser, state, write=True).process_batch()
    job.state, job.error, job.due_at = msgspec.to_builtins(state), "", timezone.now()
    if not state.tables:
        _log_erasure(job, get_progress(job))
        job.author, job.due_at = "", None
    job.save()


def _log_erasure(job: Erasure, findings: Findings) -> None:
    if job.kind != ErasureKind.RESCAN:
        summary, details = f"Forgot a {job.kind}, which was in {findings}", {"digest": job.digests[0][0]}
    elif findings.places:
        summary, details = f"Erased remaining copies of forgotten values from {findings}", {}
    else:
        return
    if findings.verdict_change_count:
        summary += f", and rejected {format_count(findings.verdict_change_count, 'run')}"
    author = load_eraser(job.bank_id).erase(job.author)
    change_log.log_change(job.bank_id, author, ChangeAction.FORGET, summary, details=details)

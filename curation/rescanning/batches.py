"""Selects the runs and traces that the current redactor version has not scanned, one batch at a time."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from curation.rescanning import logs, runs
from trajectories.factories import create_redactor
from trajectories.ingestion.span_store import rewrite_spans
from trajectories.models import Trace, Trajectory
from trajectories.redaction import redactor
from trajectories.work_queue import MAX_BATCH_BYTES

logger = logging.getLogger(__name__)

BATCH_SIZE = 100
_RETRY_DELAY = timedelta(minutes=10)


def rescan_batch() -> bool:
    """Returns False when nothing is due. A row that fails is retried later, and blocks no other."""
    return any([_rescan_runs(), _rescan_traces(), logs.rescan_recalls(), logs.rescan_changes()])


def _select_due_ids(rows: QuerySet[Any]) -> list[int]:
    """Skips queued rows, because a lock on one would cost it an attempt in the work queue."""
    is_due = Q(rescan_retry_at=None) | Q(rescan_retry_at__lte=timezone.now())
    outdated_rows = rows.filter(is_due, redactor_version__lt=redactor.REDACTOR_VERSION, due_at=None)
    row_ids: list[int] = []
    total_bytes = 0
    for pk, size in outdated_rows.order_by("redactor_version", "pk").values_list("pk", "size")[:BATCH_SIZE]:
        total_bytes += size
        if row_ids and total_bytes > MAX_BATCH_BYTES:
            break
        row_ids.append(pk)
    return row_ids


@transaction.atomic
def _update_unlocked(rows: QuerySet[Any], **changes: object) -> int:
    row_ids = list(rows.select_for_update(skip_locked=True, no_key=True).values_list("pk", flat=True))
    return rows.filter(pk__in=row_ids).update(**changes)


def _mark_scanned(rows: QuerySet[Any]) -> int:
    return _update_unlocked(rows, redactor_version=redactor.REDACTOR_VERSION, rescan_retry_at=None)


def _attempt_rescan(rows: QuerySet[Any], pk: int, rescan: Callable[[int], None]) -> bool:
    """Commits the retry time before the attempt, so that other workers skip the row and a crash backs off too."""
    now = timezone.now()
    if not _update_unlocked(rows.filter(pk=pk).exclude(rescan_retry_at__gt=now), rescan_retry_at=now + _RETRY_DELAY):
        return False
    try:
        with transaction.atomic():
            rescan(pk)
            _mark_scanned(rows.filter(pk=pk))
    except Exception as error:
        # Logs only the error type, because the message may contain a secret.
        name, error_type = rows.model._meta.verbose_name, type(error).__name__
        logger.error("Could not rescan the %s with primary key %s (%s); it will be retried.", name, pk, error_type)
    return True


def _rescan_runs() -> bool:
    rows = Trajectory.objects.all()
    if not (run_ids := _select_due_ids(rows)):
        return False
    clean_ids = runs.find_runs_without_secrets(run_ids)
    attempts = [_attempt_rescan(rows, pk, runs.rescan_run) for pk in run_ids if pk not in clean_ids]
    return bool(_mark_scanned(rows.filter(pk__in=clean_ids))) or any(attempts)


def _rescan_traces() -> bool:
    rows = Trace.objects.all()
    attempts = [_attempt_rescan(rows, pk, _rescan_trace) for pk in _select_due_ids(rows)]
    return any(attempts)


def _rescan_trace(pk: int) -> None:
    for trace in Trace.objects.filter(pk=pk).select_for_update(no_key=True):
        rewrite_spans(trace, create_redactor().redact_value)

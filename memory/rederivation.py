"""Re-derives the runs that an earlier compiler version derived, one batch at a time."""

import logging
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from memory import services
from memory.models import Derivation
from trajectories.time_budget import enforce_time_budget
from trajectories.work_queue import MAX_BATCH_BYTES

logger = logging.getLogger(__name__)

BATCH_SIZE = 20
_MIN_RETRY_DELAY = timedelta(minutes=1)
# Caps the delay at about 17 hours.
_MAX_BACKOFF_EXPONENT = 10


def rederive_batch() -> bool:
    """Returns False when no outdated run is due. A run that fails keeps its old contributions and is retried."""
    run_ids = _claim_batch()
    if not run_ids:
        return False
    if not _try_rederive(run_ids) and len(run_ids) > 1:
        for run_id in run_ids:
            _try_rederive([run_id])
    return True


def _try_rederive(run_ids: list[int]) -> bool:
    try:
        with enforce_time_budget(run_count=len(run_ids)):
            services.rederive_runs(run_ids)
    except Exception:
        if len(run_ids) == 1:
            logger.exception("Could not re-derive the run with primary key %s; it will be retried.", run_ids[0])
        return False
    return True


@transaction.atomic
def _claim_batch() -> list[int]:
    """Commits the retry time before the attempt, so that other workers skip the batch and a crash backs off too."""
    now = timezone.now()
    due_derivations = Derivation.objects.outdated().filter(retry_at__lte=now).order_by("compiler_version", "retry_at")
    rows = due_derivations.select_for_update(skip_locked=True, of=["self"]).values_list(
        "pk", "attempts", "trajectory__size"
    )
    candidates = list(rows[:BATCH_SIZE])
    if not candidates:
        return []
    first_id, attempts, total_bytes = candidates[0]
    run_ids = [first_id]
    # A run that was attempted before may have crashed the worker, so it is retried alone.
    if attempts == 0:
        for run_id, run_attempts, size in candidates[1:]:
            if run_attempts == 0 and total_bytes + size <= MAX_BATCH_BYTES:
                run_ids.append(run_id)
                total_bytes += size
    retry_at = now + _MIN_RETRY_DELAY * 2 ** min(attempts, _MAX_BACKOFF_EXPONENT)
    Derivation.objects.filter(pk__in=run_ids).update(attempts=attempts + 1, retry_at=retry_at)
    return run_ids

"""A database-backed work queue with retries. No row is lost, and no row or bank blocks the others."""

import errno
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import psycopg
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models import F, Min, Q, QuerySet
from django.dispatch import Signal
from django.utils import timezone

from banks.models import Key
from trajectories.models import Queued
from trajectories.queue_partitions import list_due_partitions
from trajectories.serialization import sanitize_for_storage
from trajectories.time_budget import TimeBudgetExceededError, enforce_time_budget

logger = logging.getLogger(__name__)


MAX_BATCH_ROWS = 200
MAX_BATCH_BYTES = 16 * 1024 * 1024
MAX_ATTEMPTS = 5
_RETRY_DELAY = timedelta(seconds=5)
WORKER_CRASH_ERROR = "The worker stopped while it was at work on this."
# A bank whose batches take longer gets smaller ones, because other banks wait for each.
_TARGET_BATCH_CPU_SECONDS = 2

# A deferred row waits for a slow job. Its `due_at` is shifted by this offset, so that it still counts as queued,
# `WorkQueue` does not claim it, and any change that requeues it ends the deferral.
DEFERRAL_OFFSET = timedelta(days=365_250)
DEFERRAL_THRESHOLD = datetime(3000, 1, 1, tzinfo=UTC)
_EPOCH = datetime.fromtimestamp(0, UTC)

# Sent after the commit of a transaction that made a row due.
work_due = Signal()


def notify_worker() -> None:
    """Send `work_due` when the current transaction commits. Call it after the write: autocommit sends at once."""
    transaction.on_commit(lambda: work_due.send(sender=None))


def mark_due[Row: Queued](rows: QuerySet[Row], **changes: object) -> int:
    """Requeues `rows` and applies `changes` to their other fields. Returns the row count."""
    row_count = rows.update(**changes, **get_requeue_fields())
    if row_count:
        notify_worker()
    return row_count


def defer_rows[Row: Queued](rows: QuerySet[Row]) -> None:
    if rows.update(due_at=timezone.now() + DEFERRAL_OFFSET, attempts=0, error=""):
        notify_worker()


def compute_queue_lag[Row: Queued](rows: QuerySet[Row]) -> timedelta:
    """Returns how long the oldest of the due or deferred `rows` has waited to be claimed."""
    now = timezone.now()
    oldest: dict[str, datetime] = rows.filter(due_at__isnull=False).aggregate(
        due=Min("due_at", default=now),
        deferred=Min("due_at", filter=Q(due_at__gte=DEFERRAL_THRESHOLD), default=now + DEFERRAL_OFFSET),
    )
    return now - min(now, oldest["due"], oldest["deferred"] - DEFERRAL_OFFSET)


def get_requeue_fields() -> dict[str, Any]:
    """Returns the field values that requeue a row."""
    return {"due_at": timezone.now(), "attempts": 0, "error": ""}


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error.__cause__, psycopg.errors.DiskFull)


class WorkQueue[Row: Queued]:
    """Each batch has rows of one bank, and the bank that was served least recently is next.

    `partition_column` is the first column of the model's queue index.
    """

    def __init__(
        self,
        rows: QuerySet[Row],
        process_rows: Callable[[Sequence[Row]], None],
        move_to_dead_letter: Callable[[Row], None],
        partition_column: Literal["bank_id", "key_id"] = "bank_id",
    ) -> None:
        self._rows = rows
        self._process_rows = process_rows
        self._move_to_dead_letter = move_to_dead_letter
        self._partition_column = partition_column
        self._model_name = rows.model._meta.verbose_name
        self._last_error = ""
        self._batch_numbers = itertools.count(1)
        self._last_batch_by_bank: dict[int, int] = {}
        self._row_limit_by_bank: dict[int, int] = {}

    def process_batch(self) -> bool:
        """Attempts one batch. Returns False if no row is due, the disk is full or the configuration is invalid."""
        for partition_id, bank_id in self._list_due_partitions():
            row_limit = self._row_limit_by_bank.get(bank_id, MAX_BATCH_ROWS)
            claimed_ids = self._claim_batch(partition_id, row_limit)
            if claimed_ids is None:
                continue
            self._last_batch_by_bank[bank_id] = next(self._batch_numbers)
            start_time = time.thread_time()
            should_continue = self._attempt_batch(claimed_ids)
            cpu_seconds = time.thread_time() - start_time
            self._row_limit_by_bank[bank_id] = _adjust_row_limit(row_limit, len(claimed_ids), cpu_seconds)
            return should_continue
        return False

    def _list_due_partitions(self) -> list[tuple[int, int]]:
        """Returns (partition id, bank id) pairs in the order in which to serve them."""
        partition_ids = list_due_partitions(self._rows.model, self._partition_column, _EPOCH, timezone.now())
        if self._partition_column == "key_id":
            bank_ids = dict(Key.objects.filter(pk__in=partition_ids).values_list("pk", "bank_id"))
            pairs = [(key_id, bank_ids[key_id]) for key_id in partition_ids if key_id in bank_ids]
        else:
            pairs = [(bank_id, bank_id) for bank_id in partition_ids]
        return sorted(pairs, key=lambda pair: self._last_batch_by_bank.get(pair[1], 0))

    @transaction.atomic
    def _claim_batch(self, partition_id: int, row_limit: int) -> list[int] | None:
        """Commits the incremented `attempts` before processing, so that an attempt that crashes the worker counts."""
        now = timezone.now()
        due = self._rows.filter(due_at__lte=now, **{self._partition_column: partition_id}).order_by("due_at", "pk")
        locked = due.select_for_update(skip_locked=True, of=["self"], no_key=True)
        due_rows = list(locked.values_list("pk", "attempts", "size")[:row_limit])
        if not due_rows:
            return None
        first_id, attempts, _ = due_rows[0]
        if attempts >= MAX_ATTEMPTS:
            self._dead_letter_row(self._rows.get(pk=first_id))
            return []
        claimed_ids = select_batch(due_rows)
        retry_at = now + timedelta(seconds=2 ** (attempts + 1))
        self._rows.filter(pk__in=claimed_ids).update(attempts=attempts + 1, due_at=retry_at, error=WORKER_CRASH_ERROR)
        return claimed_ids

    def _attempt_batch(self, claimed_ids: list[int]) -> bool:
        batch = self._rows.filter(pk__in=claimed_ids, due_at__lt=DEFERRAL_THRESHOLD)
        try:
            with transaction.atomic():
                if rows := list(batch.select_for_update(skip_locked=True, of=["self"], no_key=True).order_by("pk")):
                    with enforce_time_budget(run_count=len(claimed_ids)):
                        self._process_rows(rows)
                    batch.filter(pk__in=[row.pk for row in rows]).update(due_at=None, attempts=0, error="")
        except TimeBudgetExceededError as error:
            if len(claimed_ids) > 1:
                batch.update(due_at=timezone.now(), error="")
            else:
                self._dead_letter_without_retry(batch, error)
        except Exception as error:
            return self._record_failure(batch, len(claimed_ids), error)
        return True

    @transaction.atomic
    def _dead_letter_without_retry(self, batch: QuerySet[Row], error: TimeBudgetExceededError) -> None:
        # `attempts` is 0 if the row has changed since the attempt.
        for row in batch.filter(attempts__gt=0).select_for_update(of=["self"], no_key=True):
            logger.warning("The %s with primary key %s is dead-lettered. %s", self._model_name, row.pk, error)
            row.error = str(error)
            self._dead_letter_row(row)

    def _dead_letter_row(self, row: Row) -> None:
        self._move_to_dead_letter(row)
        self._rows.filter(pk=row.pk).update(due_at=None, attempts=MAX_ATTEMPTS, error=row.error)

    def _record_failure(self, batch: QuerySet[Row], row_count: int, error: Exception) -> bool:
        """Returns False if `error` would also occur for other rows."""
        error_text = sanitize_for_storage(f"{type(error).__name__}: {error}"[:500].partition("\n")[0])
        # A broken dependency fails every row with the same error, so repeats are not logged.
        if error_text != self._last_error:
            logger.warning("Could not process a %s; it will be retried.", self._model_name, exc_info=error)
        self._last_error = error_text
        if is_disk_full(error) or isinstance(error, ImproperlyConfigured):
            # The rows did not cause the error, so the attempt does not count towards MAX_ATTEMPTS.
            batch.filter(attempts__gt=0).update(attempts=F("attempts") - 1, due_at=timezone.now() + _RETRY_DELAY)
            return False
        batch.update(error=error_text)
        if row_count > 1:
            batch.update(due_at=timezone.now())
        return True


def _adjust_row_limit(row_limit: int, row_count: int, cpu_seconds: float) -> int:
    if cpu_seconds > _TARGET_BATCH_CPU_SECONDS:
        return max(1, int(row_count * _TARGET_BATCH_CPU_SECONDS / cpu_seconds))
    if cpu_seconds < _TARGET_BATCH_CPU_SECONDS / 2:
        return min(MAX_BATCH_ROWS, max(row_limit, 2 * row_count))
    return row_limit


def select_batch(due_rows: list[tuple[int, int, int]]) -> list[int]:
    """Each of `due_rows` is (pk, attempts, size). A row that was attempted before gets a batch of its own."""
    first_id, first_attempts, total_bytes = due_rows[0]
    batch = [first_id]
    if first_attempts:
        return batch
    for pk, attempts, size in due_rows[1:]:
        total_bytes += size
        if total_bytes > MAX_BATCH_BYTES:
            break
        if not attempts:
            batch.append(pk)
    return batch

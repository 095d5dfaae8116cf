"""Counters by day and by memory. A recall only inserts a log row, which `roll_up_recalls` counts later."""

import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Count, F, Func, Max, Q, QuerySet, Sum, UUIDField
from django.db.models.functions import TruncDate
from django.utils import timezone

from memory.models import Memory
from reuse.models import CONTROL, SERVED, Adherence, Ledger, Recall, Record, Report, Total

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A recall is timestamped before its insert commits, so the newest recalls may not be visible yet.
_ROLLUP_DELAY = timedelta(minutes=1)
_TRIM_BATCH_SIZE = 10_000
ADHERENT_VALUES = (Adherence.FOLLOWED, Adherence.ADAPTED)


def lock_checkpoint(bank_id: int) -> Ledger:
    return Ledger.objects.select_for_update().get_or_create(bank_id=bank_id, defaults={"counted_until": EPOCH})[0]


def _get_checkpoint_time(bank_id: int) -> datetime:
    return Ledger.objects.filter(bank_id=bank_id).values_list("counted_until", flat=True).first() or EPOCH


def list_uncounted_recalls(bank_id: int) -> QuerySet[Recall]:
    return Recall.objects.filter(bank_id=bank_id, created__gte=_get_checkpoint_time(bank_id))


def aggregate_by_day(recalls: QuerySet[Recall]) -> list[dict[str, Any]]:
    """Return rows whose keys are fields of Total."""
    groups = recalls.values("reason", "control_share", day=TruncDate("created", tzinfo=UTC))
    return [dict(row) for row in groups.annotate(recalls=Count("*"), note_tokens=Sum("tokens"))]


def aggregate_by_memory(recalls: QuerySet[Recall]) -> dict[uuid.UUID, tuple[int, datetime]]:
    """Return, by memory id, the served count and the time of the latest note built from the memory."""
    sources = recalls.annotate(memory=Func(F("memories"), function="unnest", output_field=UUIDField()))
    counts = sources.values_list("memory").annotate(served=Count("pk", Q(reason=SERVED)), last=Max("created"))
    return {memory: (served, last) for memory, served, last in counts}


@transaction.atomic
def roll_up_recalls(*, bank_id: int) -> datetime:
    """Add new recalls to the counters and return the new checkpoint. Earlier recalls may be deleted."""
    checkpoint = lock_checkpoint(bank_id)
    until = max(checkpoint.counted_until, timezone.now() - _ROLLUP_DELAY)
    recalls = list_uncounted_recalls(bank_id).filter(created__lt=until)
    for row in aggregate_by_day(recalls):
        amounts = {name: row.pop(name) for name in ("recalls", "note_tokens")}
        _increment_counters(Total, {"bank_id": bank_id, **row}, amounts)
    usage = aggregate_by_memory(recalls)
    for memory in Memory.objects.filter(pk__in=usage).values_list("pk", flat=True):
        _increment_counters(Record, {"memory_id": memory}, {"served": usage[memory][0]}, last_wanted=usage[memory][1])
    Ledger.objects.filter(pk=bank_id).update(counted_until=until)
    return until


def trim_log(*, bank_id: int) -> bool:
    """Delete one batch of rolled-up recalls that exceed the age or row limit. Return False if more may remain."""
    log = Recall.objects.filter(bank_id=bank_id)
    cutoff = timezone.now() - timedelta(days=settings.RECALL_LOG_DAYS)
    newest_first = log.order_by("-created").values_list("created", flat=True)
    oldest_retained = newest_first[settings.RECALL_LOG_ROWS - 1 : settings.RECALL_LOG_ROWS]
    expired = log.filter(created__lt=min(max([cutoff, *oldest_retained]), _get_checkpoint_time(bank_id)))
    batch = list(expired.order_by("created").values_list("pk", flat=True)[:_TRIM_BATCH_SIZE])
    log.filter(pk__in=batch).only("pk").delete()
    return len(batch) < _TRIM_BATCH_SIZE


@contextmanager
def update_report(report: Report) -> Iterator[None]:
    """Save `report` on exit and adjust the counters by the difference. Call `lock_checkpoint` first."""
    day_before, record_before = _get_daily_counts(report), _get_memory_counts(report)
    yield
    report.save()
    day, record = _get_daily_counts(report), _get_memory_counts(report)
    day.subtract(day_before)
    record.subtract(record_before)
    group = {"day": report.asked.astimezone(UTC).date(), "reason": report.reason, "control_share": report.control_share}
    _increment_counters(Total, {"bank_id": report.bank_id, **group}, day)
    memories: list[uuid.UUID] = list(report.uses.values_list("memory_id", flat=True))
    for memory in memories:
        _increment_counters(Record, {"memory_id": memory}, record, due=True)


def get_attributed_outcome(report: Report) -> bool | None:
    """Return the outcome attributable to the note's memories: None if the run ignored it, or diverged and succeeded."""
    adherence = report.adherence if report.trusted else ""
    if report.reason != SERVED or adherence == Adherence.IGNORED:
        return None
    if report.success and adherence == Adherence.LEFT:
        return None
    return report.success


def _count_outcome(success: bool | None, prefix: str = "") -> dict[str, int]:
    return {} if success is None else {prefix + ("successes" if success else "failures"): 1}


def _get_daily_counts(report: Report) -> Counter[str]:
    amounts = Counter(_count_outcome(report.success) | _count_outcome(report.claim, "claimed_"))
    if report.success is not None and report.steps is not None and report.tokens is not None:
        steps, tokens = report.steps, report.tokens
        amounts.update(runs=1, steps=steps, steps_squared=steps**2, tokens=tokens, tokens_squared=tokens**2)
    return amounts


def _get_memory_counts(report: Report) -> Counter[str]:
    amounts = Counter(_count_outcome(report.success, "control_") if report.reason == CONTROL else {})
    if report.reason == SERVED:
        amounts.update(_count_outcome(get_attributed_outcome(report)) | _count_outcome(report.claim, "claimed_"))
        amounts.update(_count_outcome(report.success, "treated_") if report.control_share else {})
        if report.adherence:
            amounts["followed" if report.adherence in ADHERENT_VALUES else "left"] = 1
    return amounts


def _increment_counters(
    model: type[Total | Record], key: dict[str, Any], amounts: Mapping[str, int], **values: Any
) -> None:
    sums = {name: F(name) + amount for name, amount in amounts.items() if amount}
    if (sums or values) and not model.objects.filter(**key).update(**sums, **values):
        model.objects.get_or_create(**key)
        model.objects.filter(**key).update(**sums, **values)

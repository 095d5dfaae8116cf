"""Read queries for pages and commands. Each uses counters or an index, and never scans the recall log."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from uuid import UUID

from django.db.models import Count, Q, QuerySet
from django.utils import timezone
from msgspec import Struct

from banks.models import Bank
from memory.models import Memory
from reuse.feedback import counters
from reuse.feedback.posterior import Posterior
from reuse.models import CONTROL, SERVED, SHADOW, Objection, Recall, Record, Report, Total

_OUTCOME_FIELDS = ("successes", "failures", "claimed_successes", "claimed_failures")
_RECENT_REPORT_COUNT = 200


class MemoryStats(Struct, kw_only=True):
    posterior: Posterior
    served: int
    last_wanted: datetime | None
    claimed_successes: int
    claimed_failures: int
    followed: int
    left: int


class DailyStats(Struct, kw_only=True):
    """One day's counts. An outcome is attributed to the day of its recall."""

    day: date
    served: int = 0
    declined: int = 0
    withheld: int = 0
    successes: int = 0
    failures: int = 0
    claimed_successes: int = 0
    claimed_failures: int = 0


def get_stats_by_memory(*, memories: Iterable[Memory]) -> dict[UUID, MemoryStats]:
    """Return statistics by memory id. Takes three queries if `memories` belong to one bank."""
    bank_ids = {memory.pk: memory.bank_id for memory in memories}
    rows = Record.objects.in_bulk(bank_ids)
    stats = {pk: _build_memory_stats(rows.get(pk) or Record()) for pk in bank_ids}
    for bank_id in set(bank_ids.values()):
        uncounted = counters.list_uncounted_recalls(bank_id).filter(memories__overlap=list(bank_ids))
        for memory, (served, last_used) in counters.aggregate_by_memory(uncounted).items():
            if memory in stats:
                stats[memory].served += served
                stats[memory].last_wanted = last_used
    return stats


def get_memory_stats(*, memory: Memory) -> MemoryStats:
    return get_stats_by_memory(memories=[memory])[memory.pk]


def _build_memory_stats(row: Record) -> MemoryStats:
    copied_fields = {name: getattr(row, name) for name in MemoryStats.__struct_fields__ if name != "posterior"}
    return MemoryStats(posterior=Posterior(row.successes, row.failures), **copied_fields)


def list_served_recalls(*, memory: Memory) -> QuerySet[Recall]:
    """Return the logged recalls that served `memory`, newest first."""
    served = Recall.objects.filter(bank_id=memory.bank_id, memories__contains=[memory.pk], reason=SERVED)
    return served.defer("payload").order_by("-created")


def get_reports_by_recall(*, recalls: Iterable[Recall]) -> dict[str, Report]:
    """Return the reports of `recalls` by recall id. Recalls without a report are omitted."""
    reports = Report.objects.select_related("trajectory").defer("trajectory__payload")
    return reports.in_bulk([recall.pk for recall in recalls])


def list_latest_reports(*, memory: Memory) -> QuerySet[Report]:
    return Report.objects.filter(uses__memory=memory).order_by("-uses__asked")


def count_divergences_by_step(*, memory: Memory) -> Counter[int]:
    """Count the recent reports of `memory` by the note step at which the run diverged."""
    steps = list_latest_reports(memory=memory).values_list("left_at", flat=True)[:_RECENT_REPORT_COUNT]
    return Counter(step for step in steps if step)


def get_current_totals(*, bank: Bank, days: int | None = None) -> list[Total]:
    """Return the stored totals of the last `days` days, plus unsaved rows for recalls not yet rolled up."""
    first_day = _get_utc_date() - timedelta(days=days - 1) if days else date.min
    stored = list(Total.objects.filter(bank=bank, day__gte=first_day))
    uncounted = counters.aggregate_by_day(counters.list_uncounted_recalls(bank.pk))
    return stored + [Total(**row) for row in uncounted if row["day"] >= first_day]


def get_daily_stats(*, bank: Bank, days: int = 30) -> list[DailyStats]:
    """Return one entry for each of the last `days` days, oldest first, including days without recalls."""
    sums: dict[date, Counter[str]] = defaultdict(Counter)
    for total in get_current_totals(bank=bank, days=days):
        kind = {SERVED: "served", CONTROL: "withheld", SHADOW: "withheld"}.get(total.reason, "declined")
        sums[total.day].update({kind: total.recalls} | {name: getattr(total, name) for name in _OUTCOME_FIELDS})
    return [
        DailyStats(day=day, **sums[day])
        for day in (_get_utc_date() - timedelta(days=days_ago) for days_ago in reversed(range(days)))
    ]


def list_check_violations(*, bank: Bank) -> QuerySet[Objection]:
    """Return violations, newest first, including those suppressed for shadow and control recalls."""
    return Objection.objects.filter(recall__bank=bank).order_by("-pk")


def count_suppressed_violations(*, bank: Bank) -> dict[str, int]:
    """Count by kind the violations that shadow mode or the control group hid from the agent."""
    suppressed = list_check_violations(bank=bank).filter(Q(recall__shadow=True) | Q(recall__reason=CONTROL))
    return dict(suppressed.order_by("kind").values_list("kind").annotate(Count("pk")))


def _get_utc_date() -> date:
    return timezone.now().astimezone(UTC).date()

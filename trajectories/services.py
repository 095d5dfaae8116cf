"""Reads and changes the status of stored runs. Each change requeues the run, so that its memories are updated."""

from django.db import transaction
from django.db.models import Count, Max, Q, QuerySet

from banks.models import Bank, Key
from trajectories import run as canonical
from trajectories.ingestion.outcome_history import is_latest_outcome
from trajectories.ingestion.run_store import build_outcome_row
from trajectories.models import Outcome, Status, Trace, Trajectory
from trajectories.run_references import find_cited_run
from trajectories.verdicts.status_updates import lock_trajectory, redact_texts, requeue_trajectories
from trajectories.work_queue import MAX_ATTEMPTS, mark_due

_DEAD_LETTER_FILTER = Q(due_at=None, attempts__gte=MAX_ATTEMPTS)


def get_trajectory(*, key: Key, external_id: str) -> Trajectory:
    """Returns the latest version of the run with this id or reference that `key` may read. Raises DoesNotExist."""
    return find_cited_run(Trajectory.objects.visible_to(key), key.bank_id, external_id)


def get_status_reasons(*, trajectory: Trajectory) -> list[str]:
    if trajectory.superseded:
        return ["A longer version of this run counts in its place."]
    verdict = trajectory.verdicts.last()
    return verdict.reasons if verdict and trajectory.status != Status.PENDING else []


def count_runs(*, bank: Bank) -> tuple[dict[str, int], int]:
    """Returns the run count per status, and the number of queued runs and traces."""
    # Traces are counted first, so that one that is processed between the queries is counted through its runs.
    queued_count = Trace.objects.filter(key__bank=bank, due_at__isnull=False).count()
    runs = Trajectory.objects.filter(bank=bank)
    queued_count += runs.filter(due_at__isnull=False).count()
    by_status = runs.current().values_list("status").annotate(Count("status"))
    return dict.fromkeys(Status.values, 0) | dict(by_status), queued_count


@transaction.atomic
def add_outcome(*, trajectory: Trajectory, outcome: canonical.Outcome, key: Key | None) -> None:
    """Adds `outcome`, which is attested if `key` is trusted. Raises VersionConflictError."""
    lock_trajectory(trajectory)
    redacted_outcome = canonical.Outcome(
        outcome.success, *redact_texts([outcome.verifier, outcome.evidence], trajectory)
    )
    row = build_outcome_row(trajectory, redacted_outcome, key)
    if not is_latest_outcome(row, list(Outcome.objects.filter(trajectory=trajectory))):
        row.save()
        requeue_trajectories([trajectory], status=Status.PENDING)


def recheck_runs(*, bank: Bank) -> int:
    """Queues every current run for verification, such as after a rule change. Curators' rulings still apply."""
    return mark_due(Trajectory.objects.current().filter(bank=bank))


def get_dead_letter_runs(*, bank: Bank) -> QuerySet[Trajectory]:
    return Trajectory.objects.filter(_DEAD_LETTER_FILTER, bank=bank)


def retry_dead_letters(*, bank: Bank) -> int:
    trace_count = mark_due(Trace.objects.filter(_DEAD_LETTER_FILTER, key__bank=bank))
    return trace_count + mark_due(get_dead_letter_runs(bank=bank))


def get_queued_runs(*, bank: Bank) -> QuerySet[Trajectory]:
    """Returns the runs that are queued now. The queryset excludes runs that are stored later."""
    queued = Trajectory.objects.filter(bank=bank, due_at__isnull=False)
    return queued.filter(pk__lte=queued.aggregate(last=Max("pk", default=0))["last"])

"""The review queue, and curators' rulings on runs."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence

from django.db import transaction
from django.db.models import Count, F, Max, Min, OuterRef, Q, QuerySet, Subquery
from msgspec import Struct

from banks.errors import VersionConflictError
from banks.models import Bank
from trajectories.factories import create_redactor, load_eraser
from trajectories.models import Assessment, Status, Trajectory, Verdict
from trajectories.serialization import sanitize_for_storage
from trajectories.verdicts.status_updates import build_verdict_row, lock_trajectory, redact_texts, requeue_trajectories
from trajectories.verification import VerificationFinding

_DEFAULT_REASONS = {Status.VERIFIED: "A curator approved it.", Status.REJECTED: "A curator rejected it."}
_MAX_REASON_LENGTH = 2000


class Ruling(Struct):
    """A curator's decision. Pass `id` to undo it.

    `left` counts the group's runs that still await review: flagged, or with a new verdict since the listing.
    """

    id: uuid.UUID
    runs: int
    left: int = 0


class ProcedureGroup(Struct):
    """Runs awaiting review that share a procedure. `example` is one run's id. Pass `seen` in a ruling on the group."""

    id: str
    title: str
    runs: int
    flagged: int
    example: str
    task: str
    scope: str
    seen: int


class ReviewBacklog(Struct):
    """`first_id` is the earliest run's id. If `is_truncated`, the counts are lower bounds."""

    runs: int
    flagged: int
    first_id: int | None
    is_truncated: bool

    @property
    def unflagged_count(self) -> int:
        return self.runs - self.flagged


def _build_latest_verdict_subquery() -> Subquery:
    return Subquery(Verdict.objects.filter(trajectory=OuterRef("pk")).order_by("-pk").values("pk")[:1])


def get_review_queue(*, bank: Bank, procedure: str | None = None) -> QuerySet[Trajectory]:
    """Returns the runs awaiting review by descending risk, then agents' verified runs that are still private.

    Each has `assessment` loaded and is annotated with `seen`, the id of its latest verdict.
    """
    waiting = Trajectory.objects.current().filter(assessment__bank=bank, assessment__priority__isnull=False)
    if procedure is not None:
        waiting = waiting.filter(assessment__procedure=sanitize_for_storage(procedure))
    ordered = waiting.order_by("-assessment__priority", "assessment__pk").select_related("assessment")
    return ordered.defer("assessment__packed").annotate(seen=_build_latest_verdict_subquery())


def _get_waiting_assessments(bank: Bank) -> QuerySet[Assessment]:
    return Assessment.objects.filter(bank=bank, priority__isnull=False)


def count_waiting_runs(*, bank: Bank) -> int:
    return _get_waiting_assessments(bank).count()


def get_backlog(*, bank: Bank, max_count: int, procedure: str = "") -> ReviewBacklog:
    """Counts up to `max_count` runs that await review, optionally only those of `procedure`."""
    assessments = _get_waiting_assessments(bank)
    if procedure:
        assessments = assessments.filter(procedure=sanitize_for_storage(procedure))
    totals = assessments[:max_count].aggregate(
        run_count=Count("pk"), flagged_count=Count("pk", filter=Q(flagged=True)), first_id=Min("pk")
    )
    is_truncated = totals["run_count"] == max_count
    return ReviewBacklog(totals["run_count"], totals["flagged_count"], totals["first_id"], is_truncated)


def find_adjacent_run_id(*, queue: QuerySet[Trajectory], pk: int, priority: float, reverse: bool = False) -> int | None:
    """Returns the id after (`priority`, `pk`) in `queue`, or before it if `reverse`. `pk` need not be queued."""
    ids = (queue.reverse() if reverse else queue).values_list("pk", flat=True)
    id_lookup, priority_lookup = ("lt", "gt") if reverse else ("gt", "lt")
    # Two queries, since an index cannot seek on columns with opposite sort orders.
    same_priority_id = ids.filter(assessment__priority=priority, **{f"assessment__pk__{id_lookup}": pk}).first()
    next_priority_id = ids.filter(**{f"assessment__priority__{priority_lookup}": priority}).first()
    return same_priority_id or next_priority_id


def list_procedure_groups(*, bank: Bank, limit: int = 20, max_scanned_runs: int | None = None) -> list[ProcedureGroup]:
    """Returns up to `limit` procedures that have unflagged runs awaiting review, the most frequent first.

    `max_scanned_runs` limits the count to that many runs from the low-risk end of the queue.
    """
    last_verdict_id = get_last_verdict_id()
    rows = (
        _get_waiting_assessments(bank)
        .order_by("priority", "-pk")
        .values_list("procedure", "pk", "flagged")[:max_scanned_runs]
    )
    unflagged_ids: dict[str, list[int]] = defaultdict(list)
    flagged_counts: Counter[str] = Counter()
    for procedure, pk, is_flagged in rows:
        if is_flagged:
            flagged_counts[procedure] += 1
        elif procedure:
            unflagged_ids[procedure].append(pk)
    most_frequent = sorted(unflagged_ids, key=lambda procedure: (-len(unflagged_ids[procedure]), procedure))[:limit]
    first_ids = {procedure: min(unflagged_ids[procedure]) for procedure in most_frequent}
    examples = Trajectory.objects.select_related("assessment").in_bulk(first_ids.values())
    return [
        ProcedureGroup(
            procedure,
            example.assessment.title,
            len(unflagged_ids[procedure]) + flagged_counts[procedure],
            flagged_counts[procedure],
            example.external_id,
            example.task,
            example.scope,
            last_verdict_id,
        )
        for procedure, first_id in first_ids.items()
        if (example := examples.get(first_id))
    ]


def get_last_verdict_id() -> int:
    return int(Verdict.objects.aggregate(last=Max("pk", default=0))["last"])


def approve_run(
    *, trajectory: Trajectory, author: str, reason: str = "", expected_version: int | None = None
) -> Ruling:
    """Verifies `trajectory`, which also shares an agent's private run with the whole bank.

    `expected_version` is the id of the verdict that the curator was shown. Raises VersionConflictError if there is
    a later verdict, or if the run is superseded.
    """
    return _apply_run_ruling(trajectory, Status.VERIFIED, author, reason, expected_version)


def reject_run(*, trajectory: Trajectory, author: str, reason: str = "", expected_version: int | None = None) -> Ruling:
    """Rejects `trajectory` until a curator reverses the ruling. Raises like `approve_run`."""
    return _apply_run_ruling(trajectory, Status.REJECTED, author, reason, expected_version)


@transaction.atomic
def _apply_run_ruling(
    trajectory: Trajectory, status: Status, author: str, reason: str, expected_version: int | None
) -> Ruling:
    lock_trajectory(trajectory)
    latest = trajectory.verdicts.last()
    current_version = latest.pk if latest else 0
    if expected_version is not None and expected_version != current_version:
        latest_author = latest.author if latest and latest.author else "Trodden"
        raise VersionConflictError(
            f"{latest_author} has judged this run since you saw it; its status is now {trajectory.status}."
        )
    if expected_version is not None and trajectory.status == Status.PENDING:
        raise VersionConflictError("This run has changed and is pending verification. Reload it and retry.")
    return _save_ruling([trajectory], status, author, redact_texts([reason], trajectory)[0] if reason else "")


def approve_group(*, bank: Bank, procedure: str, author: str, expected_version: int, reason: str = "") -> Ruling:
    """Approves the waiting runs of `procedure`, except flagged runs and those with a verdict after `expected_version`.

    Raises VersionConflictError if no run qualifies.
    """
    return _apply_group_ruling(bank, procedure, Status.VERIFIED, author, reason, expected_version)


def reject_group(*, bank: Bank, procedure: str, author: str, expected_version: int, reason: str = "") -> Ruling:
    """Rejects the waiting runs of `procedure`, except those with a verdict after `expected_version`.

    Raises VersionConflictError if no run qualifies.
    """
    return _apply_group_ruling(bank, procedure, Status.REJECTED, author, reason, expected_version)


@transaction.atomic
def _apply_group_ruling(
    bank: Bank, procedure: str, status: Status, author: str, reason: str, expected_version: int
) -> Ruling:
    members = _get_waiting_assessments(bank).filter(procedure=sanitize_for_storage(procedure)).exclude(procedure="")
    locked = _lock_current_runs(Trajectory.objects.filter(pk__in=members.values("pk")))
    # Queried after locking, so that concurrent rulings are visible.
    unchanged = members.annotate(latest=_build_latest_verdict_subquery()).filter(latest__lte=expected_version)
    if status == Status.VERIFIED:
        unchanged = unchanged.filter(flagged=False)
    eligible_ids = set(unchanged.values_list("pk", flat=True))
    runs = [run for run in locked if run.pk in eligible_ids and run.status != Status.PENDING]
    if not runs:
        raise VersionConflictError("No run of this procedure is eligible: its runs have newer verdicts or are flagged.")
    ruling = _save_ruling(runs, status, author, load_eraser(bank.pk).erase(create_redactor().redact_text(reason)))
    return Ruling(ruling.id, ruling.runs, members.count())


def _lock_current_runs(runs: QuerySet[Trajectory]) -> list[Trajectory]:
    current = runs.filter(superseded=False).only("status", "private_to", "key")
    return list(current.select_for_update(no_key=True).order_by("pk"))


def _save_ruling(runs: Sequence[Trajectory], status: Status, author: str, reason: str) -> Ruling:
    ruling_id, is_approval = uuid.uuid4(), status == Status.VERIFIED
    findings = [VerificationFinding(reason[:_MAX_REASON_LENGTH] or _DEFAULT_REASONS[status])]
    Verdict.objects.bulk_create(
        build_verdict_row(
            run,
            status,
            findings,
            author=_normalize_author(author),
            ruling=ruling_id,
            shared=is_approval and bool(run.private_to_id),
        )
        for run in runs
    )
    requeue_trajectories(runs, status=status, **({"private_to": None} if is_approval else {}))
    Assessment.objects.filter(trajectory__in=runs).update(priority=None)
    return Ruling(ruling_id, len(runs))


def _normalize_author(author: str) -> str:
    return sanitize_for_storage(author[:200]) or "curator"


@transaction.atomic
def undo_ruling(*, bank: Bank, ruling_id: uuid.UUID, author: str) -> int:
    """Requeues the runs of `ruling_id` for verification, except those with a later ruling. Returns the run count.

    Undoing an approval restores a rejection that it overrode, and makes an agent's run private again.
    Raises VersionConflictError if no run qualifies.
    """
    runs = _lock_current_runs(
        Trajectory.objects.filter(bank=bank, pk__in=Verdict.objects.filter(ruling=ruling_id).values("trajectory"))
    )
    history: dict[int, list[Verdict]] = {run.pk: [] for run in runs}
    for verdict in Verdict.objects.filter(trajectory__in=runs).exclude(author=""):
        history[verdict.trajectory_id].append(verdict)
    undone = [run for run in runs if history[run.pk][-1].ruling == ruling_id]
    if not undone:
        raise VersionConflictError("That ruling is no longer in force on any run of this bank.")
    Verdict.objects.bulk_create(_build_undo_verdict(run, history[run.pk], _normalize_author(author)) for run in undone)
    requeue_trajectories(undone, status=Status.PENDING)
    shared_ids = [run.pk for run in undone if any(verdict.shared for verdict in history[run.pk])]
    Trajectory.objects.filter(pk__in=shared_ids).update(private_to=F("key"))
    return len(undone)


def _build_undo_verdict(run: Trajectory, rulings: list[Verdict], author: str) -> Verdict:
    if [verdict.status for verdict in rulings[-2:]] == [Status.REJECTED, Status.VERIFIED]:
        rejection = rulings[-2]
        return Verdict(
            trajectory=run,
            status=rejection.status,
            findings=rejection.findings,
            author=rejection.author,
            ruling=rejection.ruling,
        )
    return build_verdict_row(run, Status.PENDING, [VerificationFinding("The ruling was undone.")], author=author)

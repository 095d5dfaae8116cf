"""Records a recall's outcome, whether posted or derived from a run that references it. Each recall counts once."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from msgspec import Struct

from banks.models import Key
from memory.models import Memory
from reuse.feedback import counters
from reuse.feedback.adherence import classify_adherence, compute_run_cost
from reuse.models import SERVED, Recall, Report, Use
from trajectories.factories import create_redactor, load_eraser
from trajectories.ingestion.run_store import is_trusted
from trajectories.models import Status, Trajectory
from trajectories.run import Outcome
from trajectories.serialization import sanitize_for_storage
from trajectories.work_queue import notify_worker

_MAX_EVIDENCE_LENGTH = 10_000


class Receipt(Struct):
    """The recall's effective outcome. A claim never replaces an attested outcome."""

    id: str
    success: bool
    attested: bool


@transaction.atomic
def report_outcome(*, key: Key, recall_id: str, outcome: Outcome) -> Receipt:
    """Raises Recall.DoesNotExist if `key` may not report `recall_id`. The worker then re-evaluates the memories."""
    recall = Recall.objects.accessible_to(key).defer("payload").get(pk=sanitize_for_storage(recall_id))
    redacted = sanitize_for_storage(
        load_eraser(key.bank_id, key).erase(create_redactor().redact_value([outcome.verifier, outcome.evidence]))
    )
    counters.lock_checkpoint(recall.bank_id)
    row = Report.objects.filter(pk=recall.pk).first() or _create_report(recall)
    with counters.update_report(row):
        if is_trusted(key):
            row.posted, row.posted_at = outcome.success, timezone.now()
        else:
            row.posted_claim = outcome.success
    if is_trusted(key) or row.posted is None:
        stored_outcome = Outcome(outcome.success, *(text[:_MAX_EVIDENCE_LENGTH] for text in redacted))
        Recall.objects.filter(pk=recall.pk).update(reported=msgspec.to_builtins(stored_outcome))
    notify_worker()
    return Receipt(recall.pk, outcome.success if row.success is None else row.success, row.success is not None)


def _create_report(recall: Recall) -> Report:
    row = Report.objects.create(
        id=recall.pk,
        bank_id=recall.bank_id,
        asked=recall.created,
        asked_by_id=recall.key_id,
        reason=recall.reason,
        control_share=recall.control_share,
    )
    memories = Memory.objects.filter(pk__in=recall.memories).values_list("pk", flat=True)
    Use.objects.bulk_create(Use(memory_id=memory, report=row, asked=row.asked) for memory in memories)
    return row


@transaction.atomic
def link_trajectories(trajectories: Sequence[Trajectory]) -> None:
    """Update the reports of the recalls that `trajectories` reference. They must have verdicts and be locked."""
    with_recall = [trajectory for trajectory in trajectories if trajectory.recall]
    for bank_id in sorted({trajectory.bank_id for trajectory in with_recall}):
        counters.lock_checkpoint(bank_id)
    for trajectory in with_recall:
        recall_filter = Q(pk=trajectory.recall, bank_id=trajectory.bank_id)
        recall, row = Recall.objects.filter(recall_filter).first(), Report.objects.filter(recall_filter).first()
        if row and trajectory.superseded and row.trajectory_id == trajectory.pk:
            with counters.update_report(row):
                _unlink_trajectory(row)
        elif not trajectory.superseded and _may_report(trajectory, recall, row):
            row = row or (_create_report(recall) if recall else None)
            if row and _should_link_trajectory(trajectory, row):
                with counters.update_report(row):
                    _update_from_trajectory(row, trajectory, recall)


def _may_report(trajectory: Trajectory, recall: Recall | None, row: Report | None) -> bool:
    recall_key_id = recall.key_id if recall else row.asked_by_id if row else None
    return trajectory.key_id == recall_key_id or is_trusted(trajectory.key)


def _should_link_trajectory(trajectory: Trajectory, row: Report) -> bool:
    """The first trajectory to reference a recall stays linked, unless a later one has the first attested outcome."""
    if row.trajectory is None or row.trajectory_id == trajectory.pk or row.trajectory.superseded:
        return True
    return row.judged is None and _get_attested_outcome(trajectory)[0] is not None


def _unlink_trajectory(row: Report) -> None:
    row.trajectory = row.judged = row.judged_at = row.run_claim = row.left_at = row.steps = row.tokens = None
    row.trusted, row.adherence = False, ""


def _update_from_trajectory(row: Report, trajectory: Trajectory, recall: Recall | None) -> None:
    if row.trajectory_id != trajectory.pk:
        _unlink_trajectory(row)
        row.trajectory = trajectory
        row.steps, row.tokens = compute_run_cost(trajectory.run)
        if recall and recall.reason == SERVED and (note := recall.query_and_answer[1].note):
            row.adherence, row.left_at = classify_adherence(note, trajectory.run)
    row.judged, row.judged_at = _get_attested_outcome(trajectory)
    claims = [outcome.success for outcome in trajectory.outcomes.all() if not outcome.attested]
    row.run_claim = claims[-1] if claims else None
    row.trusted = trajectory.private_to_id is None and trajectory.status != Status.REJECTED


def _get_attested_outcome(trajectory: Trajectory) -> tuple[bool | None, datetime | None]:
    """Return the attested outcome and its time. An approval attests success, and a rejection revokes it."""
    attestations = [(outcome.success, outcome.created) for outcome in trajectory.outcomes.all() if outcome.attested]
    if trajectory.status == Status.VERIFIED:
        attestations += [(True, verdict.created) for verdict in trajectory.verdicts.all() if verdict.author]
    success, attested_at = max(attestations, key=lambda entry: entry[1], default=(None, None))
    if success and trajectory.status in (Status.REJECTED, Status.FAILED):
        return None, None
    return success, attested_at

"""Curator approval: groups queued runs by procedure, and holds new memories as the bank's review policy says."""

import hashlib
from collections.abc import Collection, Sequence

from django.db.models import OuterRef, QuerySet, Subquery

from banks.models import Bank
from memory.consolidation.merge import compute_signature
from memory.distil import DistillationResult
from memory.models import Memory, MemoryState
from memory.procedure import Procedure
from trajectories.models import Assessment, ReviewPolicy, Status, Trajectory, Verdict
from trajectories.serialization import sanitize_for_storage

NEW_CHANGE_REASON = "new change"


def holds_new_changes(*, bank: Bank) -> bool:
    return bool(get_holding_bank_ids([bank.pk]))


def set_review_policy(*, bank: Bank, hold_new_changes: bool) -> None:
    """Applies to memories created from now on. Memories that are already held stay held until released."""
    ReviewPolicy.objects.update_or_create(bank=bank, defaults={"hold_new_changes": hold_new_changes})


def get_holding_bank_ids(bank_ids: Collection[int]) -> set[int]:
    return set(ReviewPolicy.objects.filter(bank__in=bank_ids, hold_new_changes=True).values_list("bank_id", flat=True))


def get_held_memories(*, bank: Bank) -> QuerySet[Memory]:
    return Memory.objects.with_runs().filter(bank=bank, state=MemoryState.HELD).order_by("-runs", "pk")


def get_approved_run_ids(trajectories: Sequence[Trajectory]) -> set[int]:
    """The ids of the verified `trajectories` whose latest verdict is a curator's."""
    latest_author = Verdict.objects.filter(trajectory=OuterRef("pk")).order_by("-pk").values("author")[:1]
    runs = Trajectory.objects.filter(pk__in=[trajectory.pk for trajectory in trajectories], status=Status.VERIFIED)
    return set(
        runs.annotate(latest_author=Subquery(latest_author)).filter(latest_author__gt="").values_list("pk", flat=True)
    )


def filter_awaiting_review(trajectories: Sequence[Trajectory]) -> list[Trajectory]:
    queued = Assessment.objects.filter(trajectory__in=trajectories, priority__isnull=False)
    queued_ids = set(queued.values_list("pk", flat=True))
    return [trajectory for trajectory in trajectories if trajectory.pk in queued_ids]


def get_whole_procedures(distilled: DistillationResult) -> list[Procedure]:
    """The run's complete procedures, or its partial procedures if it has no complete one."""
    return [procedure for procedure in distilled.procedures if not procedure.part] or distilled.procedures


def assign_review_groups(trajectories: Sequence[Trajectory], distilled: dict[int, DistillationResult]) -> None:
    """Queued runs share a group if they have the same access scope and would produce the same memories."""
    assessments = []
    for trajectory in trajectories:
        procedures = get_whole_procedures(distilled[trajectory.pk])
        access_scope = (trajectory.bank_id, trajectory.scope, trajectory.private_to_id)
        signatures = sorted(map(compute_signature, procedures))
        key = hashlib.sha256(repr((access_scope, signatures)).encode()).hexdigest()[:12] if procedures else ""
        title = sanitize_for_storage("; ".join(dict.fromkeys(procedure.title for procedure in procedures)))
        assessments.append(
            Assessment(trajectory_id=trajectory.pk, bank_id=trajectory.bank_id, procedure=key, title=title)
        )
    Assessment.objects.bulk_create(
        assessments, update_conflicts=True, update_fields=["procedure", "title"], unique_fields=["pk"]
    )

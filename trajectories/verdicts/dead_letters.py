"""Sends a run that cannot be processed to review."""

from trajectories.models import Assessment, Status, Trajectory
from trajectories.verdicts.status_updates import build_verdict_row
from trajectories.verification import VerificationFinding
from trajectories.work_queue import MAX_ATTEMPTS


def move_to_dead_letter(trajectory: Trajectory) -> None:
    prefix = f"Set aside after {MAX_ATTEMPTS} attempts to process it. " if trajectory.attempts >= MAX_ATTEMPTS else ""
    status = Status.REJECTED if trajectory.status == Status.REJECTED else Status.REVIEW
    build_verdict_row(trajectory, status, [VerificationFinding(prefix + trajectory.error)]).save()
    Trajectory.objects.filter(pk=trajectory.pk).update(status=status)
    assessment_fields = {"priority": 1.0 if status == Status.REVIEW else None, "flagged": True, "failed": False}
    Assessment.objects.update_or_create(trajectory=trajectory, bank_id=trajectory.bank_id, defaults=assessment_fields)

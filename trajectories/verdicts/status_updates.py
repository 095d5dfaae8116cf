"""Helpers shared by labelling, review and the verification pipeline."""

from collections.abc import Sequence

import msgspec

from banks.errors import VersionConflictError
from trajectories.factories import create_redactor, load_eraser
from trajectories.models import Trajectory, Verdict
from trajectories.redaction import MARKER
from trajectories.serialization import sanitize_for_storage
from trajectories.verification import VerificationFinding
from trajectories.work_queue import get_requeue_fields, mark_due


def lock_trajectory(trajectory: Trajectory) -> None:
    locked = Trajectory.objects.select_for_update()
    trajectory.refresh_from_db(fields=["superseded", "status", "private_to"], from_queryset=locked)
    if trajectory.superseded:
        raise VersionConflictError("This run is superseded by a longer version. Use that version.")


def requeue_trajectories(trajectories: Sequence[Trajectory], **changes: object) -> None:
    mark_due(Trajectory.objects.filter(pk__in=[trajectory.pk for trajectory in trajectories]), **changes)
    changes |= get_requeue_fields()
    for trajectory in trajectories:
        for field, value in changes.items():
            setattr(trajectory, field, value)


def build_verdict_row(
    trajectory: Trajectory, status: str, findings: list[VerificationFinding], **fields: object
) -> Verdict:
    return Verdict(
        trajectory=trajectory, status=status, findings=sanitize_for_storage(msgspec.to_builtins(findings)), **fields
    )


def redact_texts(texts: list[str], trajectory: Trajectory) -> list[str]:
    """Redacts `texts` and erases forgotten values. Also redacts unlabelled repeats of the secrets in `trajectory`."""
    redactor, markers = create_redactor(), MARKER.findall(msgspec.json.encode(trajectory.run).decode())
    redacted: list[str] = redactor.propagate_markers([*redactor.redact_value(texts), *markers])
    return load_eraser(trajectory.bank_id).erase(redacted[: len(texts)])

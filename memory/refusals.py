"""Tells users why a run gives no procedure."""

from memory.models import Derivation
from trajectories.models import Status, Trajectory


def get_refusal_reasons(*, trajectory: Trajectory) -> list[str]:
    """Returns one sentence if `trajectory` exceeds a limit of the compiler, otherwise []."""
    if trajectory.status == Status.PENDING:
        return []
    refusals = Derivation.objects.filter(trajectory=trajectory).exclude(refusal="").values_list("refusal", flat=True)
    return [f"No procedure is learned from this run, because {refusal}." for refusal in refusals]

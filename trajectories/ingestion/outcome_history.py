"""Decides which outcomes are new, and which apply to a run's next version."""

from collections.abc import Sequence

from trajectories.models import Outcome, Trajectory


def is_latest_outcome(outcome: Outcome, history: Sequence[Outcome]) -> bool:
    """Whether `outcome` equals the last attested outcome of `history`, or its last claim if `outcome` is a claim."""
    latest = next((earlier for earlier in reversed(history) if earlier.attested == outcome.attested), None)
    return latest is not None and all(
        getattr(outcome, name) == getattr(latest, name) for name in ("success", "verifier", "evidence")
    )


def is_repeated_outcome(outcome: Outcome, history: Sequence[Outcome]) -> bool:
    """Whether `outcome`, sent with a copy of the run, adds nothing to `history`.

    Importing a file again or retrying a successful run must not reverse another sender's later label.
    """
    if is_latest_outcome(outcome, history):
        return True
    if outcome.key_id is None:
        # Files have no key, so the verifier identifies the sender.
        return is_latest_outcome(
            outcome, [row for row in history if (row.key_id, row.verifier) == (None, outcome.verifier)]
        )
    return outcome.success and is_latest_outcome(outcome, [row for row in history if row.key_id == outcome.key_id])


def copy_outcomes(outcomes: Sequence[Outcome], trajectory: Trajectory) -> None:
    for outcome in outcomes:
        outcome.pk, outcome.trajectory = None, trajectory
        outcome.save(force_insert=True)


def inherit_attested_outcome(old: Trajectory, new: Trajectory) -> None:
    """An attested failure applies to every later version. A success applies only to the same steps."""
    latest = old.outcomes.filter(attested=True).last()
    is_applicable = latest and (not latest.success or old.run.steps == new.run.steps)
    if latest and is_applicable and not new.outcomes.filter(attested=True).exists():
        copy_outcomes([latest], new)

"""Maintains hints: facts on which independent runs in one scope agree."""

import uuid
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from memory.consolidation.agreement import has_independent_pair
from memory.distil import DistillationResult
from memory.distil.code.hint_extraction import HintCandidate
from memory.models import Hint, Sighting
from trajectories.models import Trajectory
from trajectories.serialization import sanitize_for_storage

# The maximum number of runs that a hint is computed from, which bounds the cost of adding a run.
_SAMPLE_SIZE = 24
_MAX_EVIDENCE = 3


class HintEvidence(Struct):
    """One run's evidence for a hint."""

    trajectory: str
    candidate: HintCandidate = msgspec.field(name="fact")
    # Runs that share a key are not independent.
    correlation_keys: list[str] = msgspec.field(name="ties")


def sync_hints(trajectories: Sequence[Trajectory], distilled_by_run: Mapping[int, DistillationResult]) -> None:
    """`distilled_by_run` maps the primary key of each verified run to its result. Other runs are retracted."""
    hints: dict[uuid.UUID, Hint] = {}
    sightings = [
        sighting
        for trajectory in trajectories
        if trajectory.pk in distilled_by_run
        for sighting in _build_sightings(trajectory, distilled_by_run[trajectory.pk], hints)
    ]
    old_sightings = Sighting.objects.filter(trajectory__in=trajectories)
    retracted_counts = Counter(old_sightings.values_list("hint_id", flat=True))
    if not hints and not retracted_counts:
        return
    # Both statements lock rows in id order, so concurrent workers cannot deadlock.
    Hint.objects.bulk_create([hints[key] for key in sorted(hints)], ignore_conflicts=True)
    locked_hints = list(
        Hint.objects.select_for_update(no_key=True).filter(pk__in=[*hints, *retracted_counts]).order_by("pk")
    )
    old_sightings.delete()
    Sighting.objects.bulk_create(sightings)
    added_counts = Counter(sighting.hint_id for sighting in sightings)
    for hint in locked_hints:
        hint.runs += added_counts[hint.pk] - retracted_counts[hint.pk]
        _recompute_hint(hint)
    Hint.objects.bulk_update(locked_hints, ["runs", "text", "subject", "topics", "general", "evidence"])


def _build_sightings(
    trajectory: Trajectory, distilled: DistillationResult, hints: dict[uuid.UUID, Hint]
) -> list[Sighting]:
    access_fields = {
        "bank_id": trajectory.bank_id,
        "scope": trajectory.scope,
        "private_to_id": trajectory.private_to_id,
    }
    candidates_by_id = {
        uuid.uuid5(uuid.NAMESPACE_OID, repr((*access_fields.values(), candidate.text))): candidate
        for candidate in distilled.hint_candidates
    }
    hints |= {hint_id: Hint(id=hint_id, **access_fields) for hint_id in candidates_by_id}
    return [
        Sighting(
            hint_id=hint_id,
            trajectory=trajectory,
            rank=trajectory.digest[:32],
            packed=msgspec.msgpack.encode(HintEvidence(trajectory.external_id, candidate, distilled.correlation_keys)),
        )
        for hint_id, candidate in candidates_by_id.items()
    ]


def _recompute_hint(hint: Hint) -> None:
    sample = hint.sightings.order_by("rank", "trajectory_id").values_list("packed", flat=True)[:_SAMPLE_SIZE]
    evidence = [msgspec.msgpack.decode(packed, type=HintEvidence) for packed in sample] if hint.runs > 1 else []
    if not has_independent_pair(entry.correlation_keys for entry in evidence):
        evidence = []
    candidate = evidence[0].candidate if evidence else HintCandidate("", 0, (), "")
    hint.text = sanitize_for_storage(candidate.text)
    hint.subject = sanitize_for_storage(candidate.subject)
    hint.general = candidate.general
    hint.topics = sorted({topic for entry in evidence for topic in entry.candidate.topics})
    hint.evidence = [[entry.trajectory, entry.candidate.step] for entry in evidence[:_MAX_EVIDENCE]]

"""Keeps a bank's memories in sync with its verified runs."""

import hashlib
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched

import msgspec
from django.conf import settings
from django.db import transaction
from msgspec.structs import replace

from banks.models import Bank
from memory import compiler_version, succession
from memory.compilation import SAMPLE_SIZE, anchor_legacy_edits, has_sample_changed, recompile_memories
from memory.consolidation import approval, failure_pitfalls, hints
from memory.consolidation.id_resolution import MemoryIdResolver
from memory.consolidation.merge import RunProcedure
from memory.distil import DistillationResult, distil_run
from memory.models import Contribution, Derivation, Memory, MemoryState, OldValues
from memory.states import release_memories, set_state
from trajectories.analysis.language.words import normalize_text
from trajectories.models import Status, Trajectory

__all__ = [
    "SAMPLE_SIZE",
    "compute_value_digest",
    "rebuild_memories",
    "recompile_memories",
    "rederive_runs",
    "release_memories",
    "set_state",
    "sync_memories",
]

_BATCH_SIZE = 100


def compute_value_digest(value: str) -> int:
    key = hashlib.sha256(settings.DIGEST_KEY).digest()
    digest = hashlib.blake2b(normalize_text(value).strip().encode(), key=key, digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@transaction.atomic
def sync_memories(trajectories: Sequence[Trajectory]) -> None:
    """Adds the verified `trajectories` to their memories and retracts the rest. The caller holds their locks."""
    # A new outcome or ruling may bring an outdated run here before the background re-derivation reaches it.
    outdated_ids = list(Derivation.objects.outdated().filter(trajectory__in=trajectories).values_list("pk", flat=True))
    with _follow_moved_runs(trajectories, outdated_ids):
        _derive_runs(trajectories)


def _derive_runs(trajectories: Sequence[Trajectory]) -> None:
    id_resolver = MemoryIdResolver((run.bank_id, run.external_id) for run in trajectories)
    memories: dict[uuid.UUID, Memory] = {}
    verified_runs = [run for run in trajectories if run.status == Status.VERIFIED and not run.superseded]
    queued_runs = approval.filter_awaiting_review(trajectories)
    distilled = {run.pk: distil_run(replace(run.run, id=run.external_id)) for run in {*verified_runs, *queued_runs}}
    approval.assign_review_groups(queued_runs, distilled)
    verified_results = {run.pk: distilled[run.pk] for run in verified_runs}
    contributions = [
        contribution
        for run in verified_runs
        for contribution in _build_contributions(run, verified_results[run.pk], id_resolver, memories)
    ]
    old_contributions = Contribution.objects.filter(trajectory__in=trajectories)
    retracted_counts = Counter(old_contributions.values_list("memory_id", flat=True))
    changed_ids = failure_pitfalls.get_affected_memory_ids(trajectories) | set(retracted_counts)
    # Both statements lock rows in id order, so concurrent workers cannot deadlock.
    Memory.objects.bulk_create([memories[key] for key in sorted(memories)], ignore_conflicts=True)
    locked_memories = list(
        Memory.objects.select_for_update(no_key=True).filter(pk__in=[*memories, *changed_ids]).order_by("pk")
    )
    new_memories = [memory for memory in locked_memories if not memory.revision]
    for memory in locked_memories:
        anchor_legacy_edits(memory)
    old_contributions.delete()
    Contribution.objects.bulk_create(contributions)
    OldValues.objects.filter(trajectory__in=trajectories).delete()
    OldValues.objects.bulk_create(
        OldValues(
            trajectory_id=pk, digests=sorted(map(compute_value_digest, result.used_values | result.result_identifiers))
        )
        for pk, result in verified_results.items()
    )
    Derivation.objects.filter(trajectory__in=trajectories).delete()
    Derivation.objects.bulk_create(
        Derivation(trajectory_id=pk, compiler_version=compiler_version.COMPILER_VERSION, refusal=result.refusal)
        for pk, result in distilled.items()
    )
    hints.sync_hints(trajectories, verified_results)
    added_counts = Counter(contribution.memory_id for contribution in contributions)
    new_contribution_ids = {contribution.pk for contribution in contributions}
    outdated_memories = []
    for memory in locked_memories:
        memory.runs += added_counts[memory.pk] - retracted_counts[memory.pk]
        if memory.pk in changed_ids or has_sample_changed(memory, new_contribution_ids):
            outdated_memories.append(memory)
        else:
            memory.save(update_fields=["runs", "updated", "edit_anchors"])
    recompile_memories(*outdated_memories)
    _apply_review_policy(new_memories, verified_runs)


def _apply_review_policy(new_memories: list[Memory], verified_runs: list[Trajectory]) -> None:
    """Holds the `new_memories` that have side effects. Approving one of a memory's runs releases it."""
    if bank_ids := approval.get_holding_bank_ids({trajectory.bank_id for trajectory in verified_runs}):
        unapproved_memories = Memory.objects.filter(
            pk__in=[memory.pk for memory in new_memories], bank__in=bank_ids, changes=True
        )
        set_state(memories=unapproved_memories, state=MemoryState.HELD, reason=approval.NEW_CHANGE_REASON)
        approved_memories = Memory.objects.filter(
            contributions__trajectory__in=approval.get_approved_run_ids(verified_runs)
        )
        release_memories(memories=approved_memories.filter(state_reason=approval.NEW_CHANGE_REASON))


def _build_contributions(
    trajectory: Trajectory,
    distilled: DistillationResult,
    id_resolver: MemoryIdResolver,
    memories: dict[uuid.UUID, Memory],
) -> list[Contribution]:
    access_fields = {
        "bank_id": trajectory.bank_id,
        "scope": trajectory.scope,
        "private_to_id": trajectory.private_to_id,
    }
    contributions: dict[uuid.UUID, Contribution] = {}
    for procedure in distilled.procedures:
        origin_id = id_resolver.derive_origin_id(trajectory, procedure)
        memory_id = id_resolver.follow_moves(origin_id, trajectory.external_id)
        memories[memory_id] = Memory(id=memory_id, **access_fields)
        run_procedure = RunProcedure(
            trajectory.external_id, procedure, sorted(distilled.used_values), distilled.correlation_keys
        )
        contribution = Contribution(
            memory_id=memory_id,
            origin=None if origin_id == memory_id else origin_id,
            trajectory=trajectory,
            rank=trajectory.digest[:32],
            packed=msgspec.msgpack.encode(run_procedure),
        )
        contributions.setdefault(memory_id, contribution)
    return list(contributions.values())


def rebuild_memories(*, bank: Bank, progress: Callable[[int], object] = lambda run_count: None) -> None:
    """Re-derives the memories of `bank` in batches of runs, without interrupting recall."""
    run_ids = bank.trajectories.filter(status=Status.VERIFIED, superseded=False).values_list("pk", flat=True)
    for batch in batched(run_ids, _BATCH_SIZE, strict=False):
        rederive_runs(batch)
        progress(len(batch))


@transaction.atomic
def rederive_runs(run_ids: Sequence[int]) -> None:
    """Distils the runs again. If a run maps to a different memory, its memory's curation follows it."""
    trajectories = list(Trajectory.objects.with_payload().select_for_update().filter(pk__in=run_ids).order_by("pk"))
    with _follow_moved_runs(trajectories, run_ids):
        _derive_runs(trajectories)


@contextmanager
def _follow_moved_runs(trajectories: Sequence[Trajectory], run_ids: Collection[int]) -> Iterator[None]:
    """`run_ids` are the primary keys of the `trajectories` whose memories may change."""
    if not run_ids:
        yield
        return
    contributions = Contribution.objects.filter(trajectory__in=run_ids)
    succession.lock_moves((trajectory.bank_id for trajectory in trajectories), contributions)
    old_memberships = succession.load_memberships(contributions)
    yield
    if old_memberships:
        new_memberships = succession.load_memberships(contributions)
        succession.apply_transitions(succession.find_transitions(old_memberships, new_memberships))

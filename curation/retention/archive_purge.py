"""Archiving (reversible) and purging (irreversible). A token ties each bulk action to its previewed plan."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from msgspec import Struct

from banks.errors import RequestRefusedError, VersionConflictError
from banks.locks import BankLock, acquire_bank_lock
from banks.models import Bank, Move
from curation.audit import change_log
from curation.audit.change_log import format_count, format_titles
from curation.models import Alteration, Change, ChangeAction
from memory.models import Contribution, Memory, MemoryState
from memory.services import set_state, sync_memories
from trajectories.ingestion.deduplication import compute_prefix_digests
from trajectories.models import Assessment, Status, Trace, Trajectory

STATE_FIELDS = ("state", "state_reason", "state_evidence")
_BATCH_SIZE = 100


class Listed(Struct):
    id: UUID
    title: str
    scope: str
    runs: int
    state: str
    bank: str


class Plan(Struct):
    """`memories` are archived or purged, and `kept` are skipped. Send `token` to execute exactly this plan."""

    memories: list[Listed]
    kept: list[Listed]
    token: str
    # The number of runs that a purge deletes.
    runs: int = 0


class _PurgePlan(NamedTuple):
    plan: Plan
    run_ids: list[int]


def list_memories(memories: QuerySet[Memory]) -> list[Listed]:
    rows = memories.order_by("-runs", "pk").values_list("pk", "title", "scope", "runs", "state", "bank__name")
    return [Listed(*row) for row in rows]


def _check_token(token: str, plan: Plan) -> None:
    if token != plan.token:
        raise VersionConflictError(
            f"The token {token[:40]!r} does not match the current plan, which is no longer what you were shown. "
            "Review the new preview."
        )


def plan_prune(*, memories: QuerySet[Memory]) -> Plan:
    """Pinned memories are kept."""
    candidates = memories.exclude(state=MemoryState.ARCHIVED)
    to_archive = list_memories(candidates.filter(pinned=False))
    token = change_log.compute_fingerprint(["prune", sorted(memory.id for memory in to_archive)])
    return Plan(to_archive, list_memories(candidates.filter(pinned=True)), token)


@transaction.atomic
def prune_memories(*, memories: QuerySet[Memory], author: str, token: str, reason: str = "") -> list[Change]:
    """Returns one change per bank. Raises VersionConflictError."""
    locked_memories = Memory.objects.filter(
        pk__in=list(change_log.lock_memories(memories).values_list("pk", flat=True))
    )
    _check_token(token, plan_prune(memories=locked_memories))
    return _change_state(locked_memories.filter(pinned=False), MemoryState.ARCHIVED, author, reason)


@transaction.atomic
def archive_memory(*, memory: Memory, author: str, expected_version: str) -> Change:
    """Archives `memory` even if it is pinned."""
    change_log.check_version(change_log.lock_memories(change_log.as_queryset(memory)).get(), expected_version)
    if not (changes := _change_state(change_log.as_queryset(memory), MemoryState.ARCHIVED, author)):
        raise RequestRefusedError("The memory is already archived.")
    return changes[0]


@transaction.atomic
def restore_memories(*, memories: QuerySet[Memory], author: str, expected_version: str | None = None) -> list[Change]:
    """Activates `memories` from any state; one change per bank. `expected_version` requires a single memory."""
    if expected_version is not None:
        change_log.check_version(change_log.lock_memories(memories).get(), expected_version)
    return _change_state(memories, MemoryState.ACTIVE, author)


def _change_state(memories: QuerySet[Memory], state: MemoryState, author: str, reason: str = "") -> list[Change]:
    rows = list(change_log.lock_memories(memories).exclude(state=state).values("pk", "bank", "title", *STATE_FIELDS))
    set_state(memories=Memory.objects.filter(pk__in=[row["pk"] for row in rows]), state=state)
    act, verb = (
        (ChangeAction.ARCHIVE, "Archived") if state == MemoryState.ARCHIVED else (ChangeAction.RESTORE, "Restored")
    )
    after = {"state": state.value, "state_reason": "", "state_evidence": {}}
    changes = []
    for bank_id in sorted({row["bank"] for row in rows}):
        bank_rows: list[change_log.FieldValues] = [dict(row) for row in rows if row["bank"] == bank_id]
        summary = f"{verb} {format_titles(row['title'] for row in bank_rows)}" + (f" ({reason})" if reason else "")
        field_changes = {row["pk"]: ({name: row[name] for name in STATE_FIELDS}, after) for row in bank_rows}
        diff = "\n".join(f"{row['title']}: {row['state']} → {state}" for row in bank_rows)
        changes.append(change_log.log_change(bank_id, author, act, summary, field_changes, diff=diff))
    return changes


def plan_purge(*, memories: QuerySet[Memory]) -> Plan:
    """Selects the archived `memories` and their runs. A memory that shares a run with a retained one is kept."""
    return _plan_purge(memories).plan


def _plan_purge(memories: QuerySet[Memory]) -> _PurgePlan:
    selected = Memory.objects.filter(pk__in=list(memories.values_list("pk", flat=True)))
    purge_ids = set(selected.filter(state=MemoryState.ARCHIVED).values_list("pk", flat=True))
    while True:
        contributions = Contribution.objects.filter(memory__in=purge_ids)
        retained_contributions = Contribution.objects.filter(trajectory=OuterRef("trajectory")).exclude(
            memory__in=purge_ids
        )
        if not (
            blocked_ids := set(contributions.filter(Exists(retained_contributions)).values_list("memory", flat=True))
        ):
            break
        purge_ids -= blocked_ids
    run_ids = sorted(set(contributions.values_list("trajectory", flat=True)))
    token = change_log.compute_fingerprint(["purge", sorted(purge_ids), run_ids])
    plan = Plan(
        list_memories(selected.filter(pk__in=purge_ids)),
        list_memories(selected.exclude(pk__in=purge_ids)),
        token,
        len(run_ids),
    )
    return _PurgePlan(plan, run_ids)


@transaction.atomic
def purge_memories(*, memories: QuerySet[Memory], author: str, token: str) -> list[Change]:
    """Deletes permanently. Returns one change per bank. Raises VersionConflictError."""
    run_ids = _plan_purge(memories).run_ids
    # The lock order is runs, moves, memories, as in the pipeline.
    list(Trajectory.objects.filter(pk__in=run_ids).select_for_update().order_by("pk").values_list("pk"))
    for bank_id in sorted(set(memories.values_list("bank", flat=True))):
        acquire_bank_lock(BankLock.MOVES, bank_id)
    list(change_log.lock_memories(memories).values_list("pk"))
    plan, run_ids = _plan_purge(memories)
    _check_token(token, plan)
    to_purge = Memory.objects.filter(pk__in=[memory.id for memory in plan.memories])
    changes = [
        _log_purge(bank, to_purge.filter(bank=bank), author)
        for bank in Bank.objects.filter(pk__in=to_purge.values("bank"))
    ]
    for batch in iter_batches(run_ids):
        _delete_runs(list(Trajectory.objects.with_payload().filter(pk__in=batch)))
    # Runs split off a memory are still resolved through its id, so its row remains as a tombstone.
    move_source_ids = Move.objects.filter(source__in=to_purge.values("pk")).values("source")
    tombstones = Memory.objects.filter(pk__in=move_source_ids)
    Alteration.objects.filter(memory__in=tombstones).delete()
    tombstones.update(
        state=MemoryState.ACTIVE, title="", tools=[], edits=[], edit_anchors=None, overridden_edits=[], pinned=False
    )
    to_purge = to_purge.exclude(pk__in=move_source_ids)
    Move.objects.filter(target__in=to_purge.values("pk")).delete()
    to_purge.delete()
    return changes


def _log_purge(bank: Bank, memories: QuerySet[Memory], author: str) -> Change:
    titles = list(memories.values_list("title", flat=True))
    run_count = Contribution.objects.filter(memory__in=memories).values("trajectory").distinct().count()
    summary = f"Purged {format_titles(titles)} and {format_count(run_count, 'run')}"
    return change_log.log_change(
        bank.pk, author, ChangeAction.PURGE, summary, diff="\n".join(f"- {title}" for title in titles)
    )


def _delete_runs(trajectories: Sequence[Trajectory]) -> None:
    versions = list(trajectories)
    for trajectory in trajectories:
        external_ids = [trajectory.external_id]
        if trajectory.external_id.startswith(trajectory.digest):
            # A run without an id is named by its digest, so each shorter version has a different `external_id`.
            external_ids += [
                trajectory.external_id.replace(trajectory.digest, prefix_digest)
                for prefix_digest in compute_prefix_digests(trajectory.run)
            ]
        versions += Trajectory.objects.filter(bank=trajectory.bank_id, external_id__in=external_ids, superseded=True)
        Move.objects.filter(bank=trajectory.bank_id, run__in=external_ids).delete()
    version_ids = [version.pk for version in versions]
    # Remove them from the review queue too, so that `sync_memories` only retracts them.
    Assessment.objects.filter(pk__in=version_ids).update(priority=None)
    for version in versions:
        version.status = Status.REJECTED
    sync_memories(versions)
    Trace.objects.filter(trajectories__in=version_ids).delete()
    Trajectory.objects.filter(pk__in=version_ids).delete()


def iter_batches(ids: Sequence[int]) -> Iterator[list[int]]:
    return map(list, batched(ids, _BATCH_SIZE, strict=False))

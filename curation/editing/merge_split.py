"""Merges and splits memories. Both are stored as Move rows, which also apply to later runs and to a rebuild."""

import uuid
from collections.abc import Sequence

from django.db import transaction
from django.db.models import BigIntegerField, F, Q

from banks.errors import RequestRefusedError, VersionConflictError
from banks.locks import BankLock, acquire_bank_lock
from banks.models import Move
from curation.audit import change_log
from curation.audit.change_log import format_count
from curation.models import Change, ChangeAction
from curation.reports.outline import diff_outlines
from memory.compilation import anchor_legacy_edits
from memory.models import Memory, MemoryState
from memory.reassignment import reassign_contributions
from memory.services import set_state
from reuse.feedback import counters
from reuse.models import Record
from trajectories.serialization import sanitize_for_storage

_COUNTER_FIELDS = [field.name for field in Record._meta.fields if isinstance(field, BigIntegerField)]


@transaction.atomic
def merge_memories(
    *, memory: Memory, into: Memory, author: str, expected_version: str, expected_target_version: str
) -> Change:
    """Moves the runs and outcome counts of `memory` to `into`, which keeps its own edits and state.

    The id of `memory` then resolves to `into`.
    """
    if memory.pk == into.pk:
        raise RequestRefusedError("A memory cannot be merged into itself.")
    source, target = _lock_memories(memory, into)
    change_log.check_version(source, expected_version)
    change_log.check_version(target, expected_target_version)
    _check_mergeable(source, target)
    summary = f"Merged “{source.title}” ({format_count(source.runs, 'run')}) into “{target.title}”"
    old_compiled = target.compiled
    Move.objects.create(bank_id=source.bank_id, source=source.pk, target=target.pk)
    _reassign_contributions(source, target)
    record_counts = copy_record_counts(source, target)
    return _log_move(
        ChangeAction.MERGE,
        author,
        summary,
        source,
        target,
        diff_outlines(old_compiled, target.compiled),
        record=record_counts,
    )


def copy_record_counts(source: Memory, target: Memory) -> dict[str, int]:
    """Adds the counters of `source` to `target` and returns them. `source` keeps its own, for a revert."""
    counters.roll_up_recalls(bank_id=source.bank_id)
    source_record = Record.objects.filter(memory=source).first() or Record()
    counts = {name: getattr(source_record, name) for name in _COUNTER_FIELDS if getattr(source_record, name)}
    _add_to_record(target, counts)
    if source_record.last_wanted:
        older_record = Record.objects.filter(memory=target).exclude(last_wanted__gte=source_record.last_wanted)
        older_record.update(last_wanted=source_record.last_wanted)
    return counts


def _add_to_record(memory: Memory, counts: dict[str, int]) -> None:
    counters.lock_checkpoint(memory.bank_id)
    Record.objects.get_or_create(memory=memory)
    Record.objects.filter(memory=memory).update(due=True, **{name: F(name) + count for name, count in counts.items()})


def _check_mergeable(source: Memory, target: Memory) -> None:
    if not (source.runs and target.runs):
        raise RequestRefusedError("Only memories that have runs can be merged.")
    if any(getattr(source, name) != getattr(target, name) for name in ("bank_id", "scope", "private_to_id")):
        raise RequestRefusedError("Memories with different scopes or keys cannot be merged.")
    source_tools, target_tools = (
        {step.tool for step in memory.compiled.procedure.effects} for memory in (source, target)
    )
    if source_tools != target_tools:
        raise RequestRefusedError(
            "The memories use different tools for their side effects, so a merge would serve the wrong note."
        )
    if source.contributions.filter(trajectory__contributions__memory=target).exists():
        raise RequestRefusedError("One run contributes to both memories, so they are distinct procedures.")


@transaction.atomic
def split_memory(*, memory: Memory, external_ids: Sequence[str], author: str, expected_version: str) -> Change:
    """Moves the runs in `external_ids` to a new memory with the same edits and state: `details["target"]`."""
    (source,) = _lock_memories(memory)
    change_log.check_version(source, expected_version)
    requested_ids = set(sanitize_for_storage(list(external_ids)))
    contributions = source.contributions.filter(trajectory__external_id__in=requested_ids)
    if missing_ids := requested_ids - set(contributions.values_list("trajectory__external_id", flat=True)):
        raise RequestRefusedError(f"The run {min(missing_ids)[:100]!r} is not one of this memory's.")
    if not 0 < len(requested_ids) < source.runs:
        raise RequestRefusedError(f"Choose some of its runs, but not all; got {len(requested_ids)} of {source.runs}.")
    access_fields = {"bank_id": source.bank_id, "scope": source.scope, "private_to_id": source.private_to_id}
    anchor_legacy_edits(source)
    target = Memory.objects.create(
        id=uuid.uuid4(), edits=source.edits, edit_anchors=source.edit_anchors, **access_fields
    )
    state = MemoryState(source.state)
    set_state(
        memories=change_log.as_queryset(target), state=state, reason=source.state_reason, evidence=source.state_evidence
    )
    target.refresh_from_db()
    sorted_ids, old_compiled = sorted(requested_ids), source.compiled
    Move.objects.bulk_create(
        Move(bank_id=source.bank_id, source=source.pk, target=target.pk, run=run) for run in sorted_ids
    )
    _reassign_contributions(source, target)
    summary = f"Split {format_count(len(sorted_ids), 'run')} off “{source.title}”"
    return _log_move(ChangeAction.SPLIT, author, summary, source, target, diff_outlines(old_compiled, source.compiled))


def revert_merge_or_split(change: Change) -> tuple[list[Memory], str]:
    """Must run inside a transaction. Returns the source and target memories, and a diff."""
    source_id, target_id = change.details["source"], change.details["target"]
    memories = {str(memory.pk): memory for memory in Memory.objects.filter(pk__in=[source_id, target_id])}
    if len(memories) < 2:
        raise RequestRefusedError("One of the two memories has been purged.")
    source, target = _lock_memories(memories[source_id], memories[target_id])
    later_changes = Change.objects.filter(
        act__in=[ChangeAction.MERGE, ChangeAction.SPLIT], pk__gt=change.pk, reverted_by=None
    )
    depends_on_change = (
        Q(details__source=target_id)
        | Q(details__target=target_id)
        | Q(act=ChangeAction.MERGE, details__source=source_id)
    )
    if blocking_change := later_changes.filter(depends_on_change, bank=change.bank_id).first():
        raise VersionConflictError(f"A later change depends on this one. Revert that first: {blocking_change.summary}.")
    # Re-derivation may have repeated a split for another source.
    moves = Q(source=source.pk) if change.act == ChangeAction.MERGE else ~Q(run="")
    Move.objects.filter(moves, bank=change.bank_id, target=target.pk).delete()
    diffed_memory = target if change.act == ChangeAction.MERGE else source
    old_compiled = diffed_memory.compiled if diffed_memory.runs else None
    _reassign_contributions(target, source)
    if record_counts := change.details.get("record"):
        _add_to_record(target, {name: -count for name, count in record_counts.items()})
    return [source, target], diff_outlines(
        old_compiled, diffed_memory.compiled
    ) if old_compiled and diffed_memory.runs else ""


def _lock_memories(*memories: Memory) -> list[Memory]:
    acquire_bank_lock(BankLock.MOVES, memories[0].bank_id, exclusive=True)
    locked_by_id = {memory.pk: memory for memory in change_log.lock_memories(change_log.as_queryset(*memories))}
    return [locked_by_id[memory.pk] for memory in memories]


def _reassign_contributions(source: Memory, target: Memory) -> None:
    """Moves the contributions that no longer resolve to `source`, and reloads both memories."""
    reassign_contributions(source.contributions.all())
    change_log.as_queryset(source).filter(runs=0).update(merged_into=target)
    for memory in (source, target):
        memory.refresh_from_db()
        vars(memory).pop("compiled", None)


def _log_move(
    act: ChangeAction, author: str, summary: str, source: Memory, target: Memory, diff: str, **details: object
) -> Change:
    details |= {"source": str(source.pk), "target": str(target.pk)}
    field_changes: change_log.FieldChanges = {source.pk: ({}, {}), target.pk: ({}, {})}
    return change_log.log_change(source.bank_id, author, act, summary, field_changes, details=details, diff=diff)

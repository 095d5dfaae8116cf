"""Edits one memory. `expected_version` is the `change_log.compute_version` of the memory that the curator loaded."""

from collections.abc import Sequence
from uuid import UUID

import msgspec
from django.db import transaction
from django.utils import timezone
from msgspec import Struct

from banks.errors import RequestRefusedError
from banks.models import Bank
from curation.audit import change_log
from curation.editing import validation
from curation.models import Change, ChangeAction
from curation.reports.outline import Outline, build_outline, diff_outlines
from curation.reports.unapplied_edits import describe_unapplied_edits, get_unplaced_edits
from memory.consolidation.edit_placement import convert_to_stored
from memory.consolidation.edits import Edit, deduplicate_edits, parse_edits
from memory.consolidation.merge import CompiledMemory
from memory.embeddings.vector_search import AccessScope
from memory.models import Memory
from memory.services import recompile_memories
from reuse.notes import note_pipeline
from reuse.query_parsing import parse_query
from reuse.schemas import Query
from reuse.services import compute_answer


class Preview(Struct):
    """`note` is the note that the task would receive, or null.

    If `doubtful` lists values, saving requires `confirm`.
    """

    diff: str
    outline: Outline
    doubtful: list[str]
    note: str | None


def resolve_memory(*, bank: Bank, memory_id: UUID) -> Memory:
    """Returns the memory, following `merged_into` links. Raises Memory.DoesNotExist."""
    memory, visited_ids = bank.memories.get(pk=memory_id), {memory_id}
    while memory.merged_into_id and memory.merged_into_id not in visited_ids:
        visited_ids.add(memory.merged_into_id)
        memory = bank.memories.get(pk=memory.merged_into_id)
    return memory


def preview_edits(*, memory: Memory, edits: Sequence[Edit], task: str = "") -> Preview:
    """Applies `edits` and rolls back. `task` defaults to the request of one of the memory's runs."""
    with transaction.atomic():
        draft = change_log.lock_memories(change_log.as_queryset(memory)).get()
        suspect_values = validation.validate_edits(draft, edits)
        diff = _append_edits(draft, edits)
        transaction.set_rollback(True)
    note = _render_preview_note(draft, draft.compiled, task or draft.compiled.procedure.request_text)
    return Preview(diff, build_outline(draft.compiled), suspect_values, note)


def _render_preview_note(memory: Memory, edited: CompiledMemory, task: str) -> str | None:
    if not task.strip():
        return None
    access_scope = AccessScope(memory.bank_id, memory.scope, memory.private_to_id)
    context, _ = compute_answer(access_scope=access_scope, parsed_query=parse_query(Query(task=task)))
    load_stored = context.load_compiled
    note = note_pipeline.write_note(
        context._replace(load_compiled=lambda hit: edited if hit.memory == str(memory.pk) else load_stored(hit))
    ).note
    return note.text if note else None


@transaction.atomic
def edit_memory(
    *, memory: Memory, edits: Sequence[Edit], author: str, expected_version: str, confirm: bool = False
) -> Change:
    """Raises RequestRefusedError or its subclass VersionConflictError."""
    memory = change_log.lock_memories(change_log.as_queryset(memory)).get()
    change_log.check_version(memory, expected_version)
    if (suspect_values := validation.validate_edits(memory, edits)) and not confirm:
        raise RequestRefusedError(
            f"This looks like one task's own value: {', '.join(suspect_values)}. Every later task would be given it. "
            "Set `confirm` to save the edit anyway."
        )
    old_edits, title = memory.edits, memory.title
    memory.reviewed = timezone.now()
    if not (diff := _append_edits(memory, edits)):
        raise RequestRefusedError("That would change nothing.")
    field_changes = {memory.pk: ({"edits": old_edits}, {"edits": memory.edits})}
    return change_log.log_change(
        memory.bank_id, author, ChangeAction.EDIT, f"Edited “{title}”", field_changes, diff=diff
    )


def _append_edits(memory: Memory, edits: Sequence[Edit]) -> str:
    return replace_edits(memory, [*parse_edits(memory.edits), *convert_to_stored(edits, memory.get_anchors())])


@transaction.atomic
def discard_unapplied_edits(*, memory: Memory, author: str, expected_version: str) -> Change:
    memory = change_log.lock_memories(change_log.as_queryset(memory)).get()
    change_log.check_version(memory, expected_version)
    if not (descriptions := describe_unapplied_edits(memory)):
        raise RequestRefusedError("The memory has no unapplied edits.")
    old_edits, memory.overridden_edits = memory.edits, []
    replace_edits(memory, parse_edits([edit for edit in old_edits if edit not in get_unplaced_edits(memory)]))
    summary = f"Discarded {change_log.format_count(len(descriptions), 'unapplied edit')} of “{memory.title}”"
    field_changes = {memory.pk: ({"edits": old_edits}, {"edits": memory.edits})}
    diff = "\n".join(f"- {description}" for description in descriptions)
    return change_log.log_change(memory.bank_id, author, ChangeAction.EDIT, summary, field_changes, diff=diff)


def replace_edits(memory: Memory, edits: Sequence[Edit]) -> str:
    """Sets the edits of `memory`, recompiles it and returns the diff. The caller holds its lock."""
    old_compiled = memory.compiled if memory.runs else None
    memory.edits = msgspec.to_builtins(deduplicate_edits(edits))
    recompile_memories(memory)
    return diff_outlines(old_compiled, memory.compiled) if old_compiled else ""


@transaction.atomic
def set_pinned(*, memory: Memory, pinned: bool, author: str, expected_version: str) -> Change:
    memory = change_log.lock_memories(change_log.as_queryset(memory)).get()
    change_log.check_version(memory, expected_version)
    if memory.pinned == pinned:
        raise RequestRefusedError(f"The memory is {'already' if pinned else 'not'} pinned.")
    change_log.as_queryset(memory).update(pinned=pinned, reviewed=timezone.now())
    verb, diff = ("Pinned", "+ pinned") if pinned else ("Unpinned", "- pinned")
    field_changes = {memory.pk: ({"pinned": not pinned}, {"pinned": pinned})}
    return change_log.log_change(
        memory.bank_id, author, ChangeAction.PIN, f"{verb} “{memory.title}”", field_changes, diff=diff
    )


@transaction.atomic
def mark_reviewed(*, memory: Memory, author: str, expected_version: str) -> Change:
    """Records that a curator has checked the memory."""
    memory = change_log.lock_memories(change_log.as_queryset(memory)).get()
    change_log.check_version(memory, expected_version)
    if memory.reviewed:
        raise RequestRefusedError("The memory has already been reviewed.")
    now = timezone.now()
    change_log.as_queryset(memory).update(reviewed=now)
    field_changes: change_log.FieldChanges = {memory.pk: ({"reviewed": None}, {"reviewed": now.isoformat()})}
    summary = f"Marked “{memory.title}” as reviewed"
    return change_log.log_change(memory.bank_id, author, ChangeAction.REVIEW, summary, field_changes, diff="+ reviewed")

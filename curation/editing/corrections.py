"""Corrections: a curator excludes a memory for a task. Each is stored as a `NotFor` edit, and can be reverted."""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

import msgspec
from django.db import transaction
from msgspec import Struct

from banks.errors import RequestRefusedError
from banks.models import Bank
from curation.audit import change_log
from curation.editing import editor
from curation.models import Alteration, Change, ChangeAction
from memory.consolidation.edits import NotFor, parse_edits
from memory.models import Memory
from reuse.query_parsing import parse_query
from reuse.schemas import Query
from trajectories.factories import create_redactor, load_eraser
from trajectories.serialization import sanitize_for_storage

_MAX_STORED_TASK_LENGTH = 2_000


class Correction(Struct, frozen=True):
    """`change` is the id of the audit log entry, and `scope` is the scope of the recall."""

    task: str
    scope: str
    memory: UUID
    title: str
    change: int
    author: str
    created: datetime


@transaction.atomic
def add_corrections(*, bank: Bank, memory_ids: Iterable[UUID], task: str, scope: str, author: str) -> list[Change]:
    """Returns a change for each memory not yet excluded for `task`. Raises RequestRefusedError or FormatError."""
    task, scope = load_eraser(bank.pk).erase([parse_query(Query(task=task)).task, create_redactor().redact_text(scope)])
    memories = list(change_log.lock_memories(bank.memories.with_runs().filter(pk__in=memory_ids)))
    if not memories:
        raise RequestRefusedError("This bank no longer has that memory.")
    exclusion = NotFor(sanitize_for_storage(task[:_MAX_STORED_TASK_LENGTH]))
    return [
        _add_correction(memory, exclusion, scope, author)
        for memory in memories
        if exclusion not in parse_edits(memory.edits)
    ]


def _add_correction(memory: Memory, exclusion: NotFor, scope: str, author: str) -> Change:
    old_edits = memory.edits
    diff = editor.replace_edits(memory, [*parse_edits(old_edits), exclusion])
    summary = f"Marked “{memory.title}” as wrong for a task"
    field_changes = {memory.pk: ({"edits": old_edits}, {"edits": memory.edits})}
    details = {"wrong_for": exclusion.task, "scope": scope}
    return change_log.log_change(
        memory.bank_id, author, ChangeAction.EDIT, summary, field_changes, diff=diff, details=details
    )


def list_active_corrections(*, bank: Bank) -> list[Correction]:
    """The corrections whose edit is still applied, newest first."""
    alterations = Alteration.objects.filter(change__bank=bank, change__details__has_key="wrong_for").order_by("-change")
    fields = ("change__details", "memory", "memory__title", "change", "change__author", "change__created")
    corrections: dict[tuple[UUID, str], Correction] = {}
    for edits, details, memory_id, *other_fields in alterations.values_list("memory__edits", *fields):
        task = details["wrong_for"]
        if msgspec.to_builtins(NotFor(task)) in edits:
            corrections.setdefault((memory_id, task), Correction(task, details["scope"], memory_id, *other_fields))
    return list(corrections.values())

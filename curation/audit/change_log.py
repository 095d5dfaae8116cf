"""Shared parts of a curator's change: row locks, the optimistic version check and the audit log entry."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

import msgspec
from django.db.models import QuerySet

from banks.errors import VersionConflictError
from curation.models import Alteration, Change, ChangeAction
from memory.models import Memory
from trajectories.factories import load_eraser
from trajectories.serialization import sanitize_for_storage

type FieldValues = dict[str, Any]
# Maps a memory's id to its field values before and after a change.
type FieldChanges = dict[UUID, tuple[FieldValues, FieldValues]]


def compute_fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def compute_version(memory: Memory) -> str:
    """A fingerprint of the memory's edits, pin, state and merge target. New runs do not change it."""
    return compute_fingerprint([memory.edits, memory.pinned, memory.state, memory.merged_into_id])


def lock_memories(memories: QuerySet[Memory]) -> QuerySet[Memory]:
    """Locks in primary key order, as the pipeline does, to avoid deadlocks."""
    return Memory.objects.filter(pk__in=memories.values("pk")).select_for_update(no_key=True).order_by("pk")


def as_queryset(*memories: Memory) -> QuerySet[Memory]:
    return Memory.objects.filter(pk__in=[memory.pk for memory in memories])


def check_version(memory: Memory, expected_version: str) -> None:
    if expected_version != compute_version(memory):
        latest_change = get_history(memory=memory).first()
        detail = (
            f" The latest entry in its history is by {latest_change.author}: {latest_change.summary}."
            if latest_change
            else ""
        )
        raise VersionConflictError(f"This memory has changed since you opened it.{detail} Reload it and retry.")


def get_history(*, memory: Memory) -> QuerySet[Change]:
    return Change.objects.filter(alterations__memory=memory)


def log_change(
    bank_id: int,
    author: str,
    act: ChangeAction,
    summary: str,
    field_changes: Mapping[UUID, tuple[FieldValues, FieldValues]] | None = None,
    **fields: Any,
) -> Change:
    """`field_changes` maps each affected memory's id to its field values before and after."""
    # `summary` may quote a filter that contains a forgotten value.
    summary = load_eraser(bank_id).erase(summary)
    change = Change.objects.create(
        bank_id=bank_id,
        author=sanitize_for_storage(author),
        act=act,
        summary=sanitize_for_storage(summary),
        **sanitize_for_storage(fields),
    )
    alterations = [
        Alteration(change=change, memory_id=pk, before=before, after=after)
        for pk, (before, after) in (field_changes or {}).items()
    ]
    Alteration.objects.bulk_create(alterations, batch_size=1_000)
    return change


def format_count(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_titles(titles: Iterable[str]) -> str:
    """The quoted title of a single memory, or the count of several."""
    titles = list(titles)
    return f"“{titles[0]}”" if len(titles) == 1 else format_count(len(titles), "memory")

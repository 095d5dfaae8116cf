"""Keeps a memory's audit log entries with it when re-derivation maps its runs to another memory id."""

from typing import Any

from django.db.models import QuerySet
from django.dispatch import receiver

from curation.models import Alteration
from memory.models import Memory
from memory.signals import memory_inherited, memory_replaced, past_edits_requested


@receiver(memory_inherited)
def copy_history(*, memory: Memory, successor: Memory, **kwargs: Any) -> None:
    """A revert of a copied entry then applies to `successor` too."""
    alterations = _get_field_alterations(memory).exclude(change__in=successor.alterations.values("change"))
    Alteration.objects.bulk_create(
        Alteration(change_id=row.change_id, memory=successor, before=row.before, after=row.after) for row in alterations
    )


@receiver(memory_replaced)
def delete_copied_history(*, memory: Memory, **kwargs: Any) -> None:
    _get_field_alterations(memory).delete()


@receiver(past_edits_requested)
def list_edit_versions(*, memory: Memory, **kwargs: Any) -> list[list[Any]]:
    rows = memory.alterations.filter(after__has_key="edits").values_list("before", "after")
    return [values["edits"] for row in rows for values in row]


def _get_field_alterations(memory: Memory) -> QuerySet[Alteration]:
    """Excludes merges and splits, which set no field."""
    return memory.alterations.exclude(after={})

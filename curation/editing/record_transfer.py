"""Transfers a memory's outcome counts when re-derivation maps its runs to another memory id."""

from typing import Any

from django.db.models import F, Func, Value
from django.db.models.functions import Greatest

from curation.editing.merge_split import copy_record_counts
from memory.models import Memory
from reuse.feedback import counters
from reuse.models import Recall, Record, Use


def transfer_record(*, memory: Memory, successor: Memory, **kwargs: Any) -> None:
    """Unlike a merge, this is irreversible, so the record of `memory` is deleted to avoid double counting."""
    counters.roll_up_recalls(bank_id=memory.bank_id)
    # Outcomes and checks of recent recalls may still arrive.
    other_ids = Func(F("memories"), Value(memory.pk), function="array_remove")
    recalls = Recall.objects.filter(bank=memory.bank_id, memories__contains=[memory.pk])
    recalls.filter(memories__contains=[successor.pk]).update(memories=other_ids)
    recalls.update(memories=Func(F("memories"), Value(memory.pk), Value(successor.pk), function="array_replace"))
    record = Record.objects.filter(memory=memory).first()
    if record is None:
        return
    copy_record_counts(memory, successor)
    if record.fresh_start:
        Record.objects.filter(memory=successor).update(
            fresh_start=Greatest(F("fresh_start"), Value(record.fresh_start))
        )
    record.delete()
    Use.objects.filter(memory=memory, report__uses__memory=successor).delete()
    Use.objects.filter(memory=memory).update(memory=successor)

"""Redacts the recall log and the audit log again. Both can quote a secret that a memory once held as a constant."""

from collections.abc import Callable
from typing import Any

import msgspec
from django.db import transaction
from django.db.models import QuerySet

from curation.models import Change
from reuse.models import Recall
from reuse.schemas import Answer, ParsedQuery
from trajectories.factories import create_redactor
from trajectories.models import RescanCursor
from trajectories.redaction import redactor
from trajectories.serialization import pack_payload, unpack_payload

BATCH_SIZE = 100


def _lock_cursor(table: str) -> RescanCursor | None:
    """Returns None if the scan is finished or another worker holds the cursor."""
    cursor, _ = RescanCursor.objects.get_or_create(table=table, redactor_version=redactor.REDACTOR_VERSION)
    if cursor.finished:
        return None
    return RescanCursor.objects.select_for_update(skip_locked=True).filter(pk=cursor.pk).first()


def _rescan_rows(rows: QuerySet[Any], cursor: RescanCursor, rewrite: Callable[[Any], None]) -> bool:
    batch = rows.filter(pk__gt=cursor.last_id).order_by("pk").select_for_update(no_key=True)[:BATCH_SIZE]
    previous_id = cursor.last_id
    for row in batch.iterator(5):
        rewrite(row)
        cursor.last_id = str(row.pk)
    if cursor.last_id == previous_id:
        return False
    cursor.save()
    return True


@transaction.atomic
def rescan_recalls() -> bool:
    if (cursor := _lock_cursor("recall")) is None:
        return False
    if _rescan_rows(Recall.objects.all(), cursor, lambda row: rewrite_recall(row, create_redactor().redact_value)):
        return True
    cursor.finished = True
    cursor.save()
    return False


@transaction.atomic
def rescan_changes() -> bool:
    """This scan never finishes, because restoring an export adds old changes under new ids."""
    cursor = _lock_cursor("change")
    return cursor is not None and _rescan_rows(Change.objects.all(), cursor, _rewrite_change)


def _rewrite_change(change: Change) -> None:
    summary, diff = create_redactor().redact_value([change.summary, change.diff])
    if (summary, diff) != (change.summary, change.diff):
        Change.objects.filter(pk=change.pk).update(summary=summary, diff=diff)


def rewrite_recall(recall: Recall, transform: Callable[[Any], Any]) -> None:
    """Applies `transform` to all the content of `recall` in one call. The caller holds the row lock."""
    objections = dict(recall.objections.values_list("pk", "message"))
    content = [recall.task, recall.reported, unpack_payload(recall.payload, list), list(objections.values())]
    if (transformed := transform(content)) == content:
        return
    task, reported, payload, messages = transformed
    rows = Recall.objects.filter(pk=recall.pk)
    try:
        msgspec.convert(payload, tuple[ParsedQuery, Answer])
    except msgspec.ValidationError:
        # The secret equals a field name or a counter. The log is expendable; the recall's Report remains.
        rows.delete()
        return
    rows.update(task=task, reported=reported, payload=pack_payload(payload))
    for pk, message in zip(objections, messages, strict=True):
        recall.objections.filter(pk=pk).update(message=message)

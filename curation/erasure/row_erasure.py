"""Erases values from the text, JSON and payload columns of any table other than that of runs."""

import re
from functools import cache
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import IntegrityError, transaction
from django.db.models import CharField, JSONField, Model, TextField

from curation.audit import change_log
from memory.models import Memory
from memory.services import recompile_memories
from reuse.models import Recall
from reuse.schemas import Answer, ParsedQuery
from trajectories.formats.spans import Span
from trajectories.models import StoredSpan
from trajectories.redaction.erasing import Eraser
from trajectories.serialization import pack_payload, unpack_payload

# JSON keys and columns whose values are internal names and ids, which must not be erased.
_STRUCTURAL_KEYS = {"op", "section", "kind", "state", "step", "line", "source", "target", "export", "digest"}
_STRUCTURAL_KEYS |= {"bearing", "code", "check", "reviewed", "current_id"}
_ID_COLUMNS = {"id", "digest", "revision", "trace_id", "span_id", "procedure", "prefix", "kind", "reason"}
_ID_COLUMNS |= {"state_reason"}
_FIELD_NAME = re.compile(r"[a-z_]+")
_PAYLOAD_TYPES: dict[type[Model], Any] = {StoredSpan: Span, Recall: tuple[ParsedQuery, Answer]}


@cache
def get_content_columns(model: type[Model]) -> list[str]:
    text_field_types = (CharField, TextField, JSONField, ArrayField)
    fields = [field for field in model._meta.fields if isinstance(field, text_field_types) and not field.choices]
    column_names = [field.name for field in fields if field.name not in _ID_COLUMNS]
    return [*column_names, "payload"] if model in _PAYLOAD_TYPES else column_names


def compute_updates(model: type[Model], row: dict[str, Any], eraser: Eraser) -> dict[str, Any]:
    """Returns the new value of each column of `row` that contains a forgotten value."""
    updates: dict[str, Any] = {}
    for name in get_content_columns(model):
        if name == "payload":
            payload = unpack_payload(row[name], _PAYLOAD_TYPES[model])
            if (erased := eraser.erase(payload)) != payload:
                updates[name] = pack_payload(erased)
        elif (erased := _erase_json(row[name], eraser)) != row[name]:
            max_length = getattr(model._meta.get_field(name), "max_length", None)
            updates[name] = erased[:max_length] if isinstance(erased, str) else erased
    return updates


def _erase_json(value: Any, eraser: Eraser, key: str = "") -> Any:
    # Only a constant's "value" is erased if it is a number; all other numbers are internal counters.
    if key == "value":
        return eraser.erase(value)
    if isinstance(value, dict):
        return {
            name if _FIELD_NAME.fullmatch(name) else eraser.erase(name): _erase_json(item, eraser, name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_erase_json(item, eraser) for item in value]
    return eraser.erase(value) if isinstance(value, str) and key not in _STRUCTURAL_KEYS else value


def erase_rows(model: type[Model], row_ids: list[Any], eraser: Eraser) -> None:
    """Call it in a transaction. It reads each row again under its lock, so that no concurrent change is lost."""
    rows = model._base_manager.filter(pk__in=row_ids).order_by("pk")
    for row in rows.select_for_update(no_key=True).values("pk", *get_content_columns(model)):
        try:
            with transaction.atomic():
                rows.filter(pk=row["pk"]).update(**compute_updates(model, row, eraser))
        except IntegrityError:
            # After erasure the row duplicates another: they differed only in the spelling of the value.
            rows.filter(pk=row["pk"]).delete()
    if model is Memory:
        recompile_memories(*change_log.lock_memories(Memory.objects.filter(pk__in=row_ids)))

"""Fills the typed fields of logged notes from their text, which was the only place that held them."""

import re
from compression import zstd
from typing import Any

import msgspec
from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

_BATCH_SIZE = 100
_OPENING = re.compile(r"(.*)\. From ([\d,]+) verified runs?; your own instructions come first\.")


def add_typed_fields(note: dict[str, Any], recall_id: str) -> None:
    for step in note["workflow"]:
        step["conditional"] = step["text"].startswith("Only if")
        step["control_label"] = step["text"].partition("), the ")[2].partition('"')[2].partition('"')[0]
    opening, *paragraphs = note["text"].split("\n\n")
    if match := _OPENING.fullmatch(opening):
        note["title"], note["run_count"] = match[1], int(match[2].replace(",", ""))
    note["recall_id"] = recall_id
    for paragraph in paragraphs:
        heading, *lines = paragraph.split("\n")
        if heading.startswith(("Workflow", "What is left")):
            note["in_progress"] = heading.startswith("What is left")
            note["shortened"] = heading.endswith("(some steps are left out)")
        elif heading == "Bindings to obtain":
            note["binding_instructions"] = [line.removeprefix("- ") for line in lines]


def upgrade_logged_notes(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    recalls = apps.get_model("reuse", "Recall").objects.using(schema_editor.connection.alias)
    with_notes = recalls.filter(reason__in=["matched", "control", "shadow"]).only("payload").order_by("pk")
    last_id = ""
    while batch := list(with_notes.filter(pk__gt=last_id)[:_BATCH_SIZE]):
        for recall in batch:
            situation, answer = msgspec.json.decode(zstd.decompress(recall.payload))
            if answer.get("note") and "recall_id" not in answer["note"]:
                add_typed_fields(answer["note"], recall.pk)
                recall.payload = zstd.compress(msgspec.json.encode([situation, answer]), level=1)
        recalls.bulk_update(batch, ["payload"])
        last_id = batch[-1].pk


class Migration(migrations.Migration):
    dependencies = [("reuse", "0001_initial")]

    # The earlier decoder ignores unknown fields, so there is nothing to undo.
    operations = [migrations.RunPython(upgrade_logged_notes, migrations.RunPython.noop)]

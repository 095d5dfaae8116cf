"""Release 0.1.0 missed the copies of a forgotten value inside terminal codes, nested escapes and base64."""

from typing import Any

from django.db import migrations


def queue_rescans(apps: Any, schema_editor: Any) -> None:
    erasure_model = apps.get_model("curation", "Erasure")
    bank_ids = apps.get_model("banks", "Forgotten").objects.values_list("bank", flat=True).distinct()
    erasure_model.objects.bulk_create(erasure_model(bank_id=pk, kind="rescan", author="upgrade") for pk in bank_ids)


class Migration(migrations.Migration):
    dependencies = [("curation", "0002_erasure_jobs")]

    operations = [migrations.RunPython(queue_rescans, migrations.RunPython.noop)]

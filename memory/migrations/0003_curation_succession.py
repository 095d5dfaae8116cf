import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("banks", "0001_initial"), ("memory", "0002_derivation")]

    operations = [
        migrations.AddField(
            model_name="contribution",
            name="origin",
            field=models.UUIDField(help_text="Its memory before merges and splits, if that is another.", null=True),
        ),
        migrations.AddField(
            model_name="memory",
            name="edit_anchors",
            field=models.JSONField(blank=True, help_text="What the ids in its edits refer to.", null=True),
        ),
        migrations.AddField(
            model_name="memory",
            name="overridden_edits",
            field=models.JSONField(blank=True, default=list, help_text="Lost when two memories became one."),
        ),
        migrations.AddField(
            model_name="memory",
            name="unplaced_edits",
            field=models.JSONField(blank=True, default=list, help_text="Edits whose step, value or line is gone."),
        ),
        migrations.CreateModel(
            name="MemoryAlias",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                (
                    "bank",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="banks.bank"),
                ),
                (
                    "memory",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="memory.memory"
                    ),
                ),
            ],
        ),
    ]

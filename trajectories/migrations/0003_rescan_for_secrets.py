from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("banks", "0001_initial"),
        ("trajectories", "0002_index_queues_by_bank"),
    ]

    operations = [
        migrations.CreateModel(
            name="RescanCursor",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("table", models.CharField(max_length=32)),
                ("redactor_version", models.PositiveSmallIntegerField()),
                ("last_id", models.CharField(default="0", max_length=32)),
                ("finished", models.BooleanField(default=False)),
            ],
        ),
        migrations.AddField(
            model_name="trace",
            name="redactor_version",
            field=models.PositiveSmallIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="trace",
            name="rescan_retry_at",
            field=models.DateTimeField(editable=False, help_text="Set while an attempt is unfinished.", null=True),
        ),
        migrations.AddField(
            model_name="trajectory",
            name="redactor_version",
            field=models.PositiveSmallIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="trajectory",
            name="rescan_retry_at",
            field=models.DateTimeField(editable=False, help_text="Set while an attempt is unfinished.", null=True),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(fields=["redactor_version", "id"], name="trace_rescan"),
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(fields=["redactor_version", "id"], name="trajectory_rescan"),
        ),
        migrations.AddConstraint(
            model_name="rescancursor",
            constraint=models.UniqueConstraint(fields=("table", "redactor_version"), name="one_cursor_per_version"),
        ),
    ]

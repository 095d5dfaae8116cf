import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("banks", "0001_initial"),
        ("memory", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Change",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created", models.DateTimeField(auto_now_add=True, verbose_name="when")),
                ("author", models.TextField()),
                (
                    "act",
                    models.CharField(
                        choices=[
                            ("edit", "Edit"),
                            ("pin", "Pin"),
                            ("review", "Review"),
                            ("archive", "Archive"),
                            ("restore", "Restore"),
                            ("merge", "Merge"),
                            ("split", "Split"),
                            ("revert", "Revert"),
                            ("purge", "Purge"),
                            ("forget", "Forget"),
                            ("policy", "Policy"),
                            ("import", "Import"),
                        ],
                        max_length=16,
                    ),
                ),
                ("summary", models.TextField()),
                ("diff", models.TextField(blank=True)),
                ("details", models.JSONField(blank=True, default=dict)),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="banks.bank",
                    ),
                ),
                (
                    "reverts",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="reverted_by",
                        to="curation.change",
                    ),
                ),
            ],
            options={
                "verbose_name": "audit log entry",
                "verbose_name_plural": "audit log",
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="Alteration",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("before", models.JSONField(default=dict)),
                ("after", models.JSONField(default=dict)),
                (
                    "memory",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="alterations", to="memory.memory"
                    ),
                ),
                (
                    "change",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="alterations", to="curation.change"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Policy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                (
                    "enabled",
                    models.BooleanField(
                        default=False, help_text="Until then it archives nothing. Try a dry run first."
                    ),
                ),
                ("reason", models.CharField(blank=True, max_length=32, verbose_name="why stale")),
                (
                    "record",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("failing", "More failures than successes"),
                            ("working", "At least as many successes as failures"),
                            ("untried", "No attested outcomes"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "unused_days",
                    models.PositiveSmallIntegerField(
                        blank=True, help_text="Not recalled for this long, and at least as old.", null=True
                    ),
                ),
                ("tool", models.CharField(blank=True, max_length=500)),
                ("scope", models.CharField(blank=True, max_length=500)),
                (
                    "metadata",
                    models.CharField(blank=True, help_text="KEY=VALUE, which all of its runs have.", max_length=500),
                ),
                ("last_run", models.DateTimeField(editable=False, null=True)),
                ("last_archived", models.PositiveIntegerField(editable=False, null=True, verbose_name="archived then")),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="retention_policies",
                        to="banks.bank",
                    ),
                ),
            ],
            options={
                "verbose_name": "retention policy",
                "verbose_name_plural": "retention policies",
            },
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["bank", "id"], name="changes_of_bank"),
        ),
        migrations.AddConstraint(
            model_name="policy",
            constraint=models.UniqueConstraint(fields=("bank", "name"), name="one_retention_policy_per_name"),
        ),
    ]

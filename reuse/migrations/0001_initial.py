import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
from django.db import migrations, models

import reuse.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("banks", "0001_initial"),
        ("memory", "0001_initial"),
        ("trajectories", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Ledger",
            fields=[
                (
                    "bank",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="banks.bank",
                    ),
                ),
                (
                    "counted_until",
                    models.DateTimeField(help_text="Earlier recalls are in the totals, and may leave the log."),
                ),
                (
                    "surveyed",
                    models.BigIntegerField(
                        default=0, help_text="The newest run that memories have been compared with."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Trial",
            fields=[
                (
                    "bank",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="banks.bank",
                    ),
                ),
                ("control_share", models.FloatField(default=0)),
                ("shadow", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Improvement",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("scope", models.CharField(blank=True, max_length=500)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("failed", "Failed"),
                            ("unchanged", "Unchanged"),
                            ("staged", "Staged"),
                            ("adopted", "Adopted"),
                            ("discarded", "Discarded"),
                        ],
                        default="queued",
                        max_length=16,
                    ),
                ),
                (
                    "report",
                    models.JSONField(blank=True, default=dict, help_text="Saved after each edit, for live progress."),
                ),
                ("author", models.TextField()),
                ("created", models.DateTimeField(auto_now_add=True)),
                ("updated", models.DateTimeField(auto_now=True)),
                (
                    "bank",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="improvements", to="banks.bank"
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="Recall",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reuse.models.new_recall_id,
                        editable=False,
                        max_length=32,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created", models.DateTimeField(auto_now_add=True)),
                ("task", models.TextField(help_text="A very long task is cut short here.")),
                ("scope", models.CharField(blank=True, max_length=500)),
                ("reason", models.CharField(max_length=16)),
                ("score", models.FloatField()),
                (
                    "memories",
                    django.contrib.postgres.fields.ArrayField(base_field=models.UUIDField(), default=list, size=None),
                ),
                ("tokens", models.PositiveIntegerField(default=0, help_text="The note's size, as estimated.")),
                ("payload", models.BinaryField(help_text="With the note, even if that was withheld.")),
                (
                    "control_share",
                    models.FloatField(default=0, help_text="The chance, at the time, that a note was withheld."),
                ),
                ("shadow", models.BooleanField(default=False)),
                (
                    "reported",
                    models.JSONField(blank=True, help_text="The outcome posted for it, after redaction.", null=True),
                ),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="recalls",
                        to="banks.bank",
                    ),
                ),
                (
                    "key",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="banks.key",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Objection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created", models.DateTimeField(auto_now_add=True)),
                ("tool", models.TextField(blank=True, help_text="Empty when the run asked to finish.")),
                ("kind", models.CharField(max_length=16)),
                ("param", models.TextField(blank=True)),
                ("message", models.TextField()),
                (
                    "recall",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="objections", to="reuse.recall"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Record",
            fields=[
                (
                    "memory",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="record",
                        serialize=False,
                        to="memory.memory",
                    ),
                ),
                ("served", models.BigIntegerField(default=0)),
                ("last_wanted", models.DateTimeField(help_text="When a note was last written from it.", null=True)),
                ("successes", models.BigIntegerField(default=0)),
                ("failures", models.BigIntegerField(default=0)),
                ("claimed_successes", models.BigIntegerField(default=0)),
                ("claimed_failures", models.BigIntegerField(default=0)),
                ("followed", models.BigIntegerField(default=0)),
                ("left", models.BigIntegerField(default=0)),
                ("treated_successes", models.BigIntegerField(default=0)),
                ("treated_failures", models.BigIntegerField(default=0)),
                ("control_successes", models.BigIntegerField(default=0)),
                ("control_failures", models.BigIntegerField(default=0)),
                (
                    "due",
                    models.BooleanField(default=False, help_text="Its memory has yet to be judged by these figures."),
                ),
                (
                    "fresh_start",
                    models.DateTimeField(help_text="Earlier recalls cannot make it stale a second time.", null=True),
                ),
            ],
            options={
                "indexes": [models.Index(condition=models.Q(("due", True)), fields=["memory"], name="records_due")],
            },
        ),
        migrations.CreateModel(
            name="Report",
            fields=[
                ("id", models.CharField(help_text="The recall's.", max_length=32, primary_key=True, serialize=False)),
                ("asked", models.DateTimeField()),
                ("reason", models.CharField(max_length=16)),
                ("control_share", models.FloatField()),
                ("posted", models.BooleanField(null=True)),
                ("posted_at", models.DateTimeField(null=True)),
                ("posted_claim", models.BooleanField(null=True)),
                ("judged", models.BooleanField(null=True)),
                ("judged_at", models.DateTimeField(null=True)),
                ("run_claim", models.BooleanField(null=True)),
                (
                    "trusted",
                    models.BooleanField(default=False, help_text="Whether the run rests on more than an agent's word."),
                ),
                (
                    "adherence",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("followed", "took every step"),
                            ("adapted", "skipped a look-up, and made every change"),
                            ("left", "left the note"),
                            ("ignored", "tried none of its steps"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "left_at",
                    models.PositiveIntegerField(
                        help_text="The first step of the note that it did not take.", null=True
                    ),
                ),
                ("steps", models.PositiveIntegerField(null=True)),
                ("tokens", models.PositiveIntegerField(null=True)),
                (
                    "asked_by",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="banks.key",
                    ),
                ),
                (
                    "bank",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="banks.bank"),
                ),
                (
                    "trajectory",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="reports",
                        to="trajectories.trajectory",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Total",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField(help_text="In UTC.")),
                ("reason", models.CharField(max_length=16)),
                ("control_share", models.FloatField()),
                ("recalls", models.BigIntegerField(default=0)),
                ("note_tokens", models.BigIntegerField(default=0)),
                ("successes", models.BigIntegerField(default=0)),
                ("failures", models.BigIntegerField(default=0)),
                ("claimed_successes", models.BigIntegerField(default=0)),
                ("claimed_failures", models.BigIntegerField(default=0)),
                ("runs", models.BigIntegerField(default=0)),
                ("steps", models.BigIntegerField(default=0)),
                ("steps_squared", models.FloatField(default=0)),
                ("tokens", models.BigIntegerField(default=0)),
                ("tokens_squared", models.FloatField(default=0)),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="banks.bank"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Use",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("asked", models.DateTimeField()),
                (
                    "memory",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="uses",
                        to="memory.memory",
                    ),
                ),
                (
                    "report",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="uses", to="reuse.report"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Playbook",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("scope", models.CharField(blank=True, max_length=500)),
                ("version", models.PositiveIntegerField()),
                ("source", models.JSONField()),
                ("summary", models.TextField()),
                ("author", models.TextField()),
                ("created", models.DateTimeField(auto_now_add=True)),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="playbooks",
                        to="banks.bank",
                    ),
                ),
            ],
            options={
                "ordering": ["-version"],
                "constraints": [
                    models.UniqueConstraint(fields=("bank", "scope", "version"), name="one_playbook_per_version")
                ],
            },
        ),
        migrations.AddIndex(
            model_name="recall",
            index=models.Index(fields=["bank", "created"], name="recalls_of_bank"),
        ),
        migrations.AddIndex(
            model_name="recall",
            index=django.contrib.postgres.indexes.GinIndex(fields=["memories"], name="recalls_by_memory"),
        ),
        migrations.AddConstraint(
            model_name="objection",
            constraint=models.UniqueConstraint(fields=("recall", "tool", "kind", "param"), name="one_objection"),
        ),
        migrations.AddConstraint(
            model_name="total",
            constraint=models.UniqueConstraint(fields=("bank", "day", "reason", "control_share"), name="one_total"),
        ),
        migrations.AddIndex(
            model_name="use",
            index=models.Index(fields=["memory", "asked"], name="uses_of_memory"),
        ),
    ]

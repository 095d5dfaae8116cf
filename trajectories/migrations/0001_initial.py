import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import trajectories.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("banks", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Trajectory",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "due_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="Empty when there is nothing to do.", null=True
                    ),
                ),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("error", models.TextField(blank=True, help_text="Why the last attempt failed.")),
                ("size", models.PositiveBigIntegerField(default=0, help_text="Bytes before compression.")),
                (
                    "external_id",
                    models.CharField(
                        help_text="The caller's id, or else the digest.", max_length=500, verbose_name="id"
                    ),
                ),
                ("digest", models.CharField(max_length=64)),
                ("created", models.DateTimeField(auto_now_add=True)),
                ("format", models.CharField(max_length=500)),
                ("task", models.TextField()),
                ("scope", models.CharField(blank=True, max_length=500)),
                ("subject", models.CharField(blank=True, max_length=500)),
                ("recall", models.CharField(blank=True, max_length=500)),
                ("metadata", models.JSONField(blank=True, default=dict)),
                ("step_count", models.PositiveIntegerField()),
                ("payload", models.BinaryField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("verified", "Verified"),
                            ("review", "Review"),
                            ("failed", "Failed"),
                            ("rejected", "Rejected"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("superseded", models.BooleanField(default=False, help_text="A longer version counts in its place.")),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="trajectories",
                        to="banks.bank",
                    ),
                ),
                (
                    "key",
                    models.ForeignKey(
                        help_text="Empty for files.",
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="trajectories",
                        to="banks.key",
                    ),
                ),
                (
                    "private_to",
                    models.ForeignKey(
                        help_text="The agent key that alone is served from it.",
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="+",
                        to="banks.key",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "trajectories",
            },
        ),
        migrations.CreateModel(
            name="ReviewPolicy",
            fields=[
                (
                    "bank",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="review_policy",
                        serialize=False,
                        to="banks.bank",
                    ),
                ),
                (
                    "hold_new_changes",
                    models.BooleanField(default=False, help_text="New procedures that change something wait."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Trace",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "due_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="Empty when there is nothing to do.", null=True
                    ),
                ),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("error", models.TextField(blank=True, help_text="Why the last attempt failed.")),
                ("size", models.PositiveBigIntegerField(default=0, help_text="Bytes before compression.")),
                ("trace_id", models.CharField(max_length=32)),
                ("has_root", models.BooleanField(default=False)),
                (
                    "updated",
                    models.DateTimeField(default=django.utils.timezone.now, help_text="When its latest span arrived."),
                ),
                (
                    "key",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="traces", to="banks.key"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Consultation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("verifier", models.CharField(help_text="A digest of who was asked.", max_length=32)),
                ("opinion", models.JSONField()),
                (
                    "trajectory",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="consultations",
                        to="trajectories.trajectory",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Outcome",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("success", models.BooleanField()),
                ("attested", models.BooleanField(help_text="False for an agent's claim about itself.")),
                ("verifier", models.TextField(blank=True)),
                ("evidence", models.TextField(blank=True)),
                ("created", models.DateTimeField(auto_now_add=True)),
                (
                    "key",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="banks.key"
                    ),
                ),
                (
                    "trajectory",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outcomes",
                        to="trajectories.trajectory",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.AddField(
            model_name="trajectory",
            name="trace",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="trajectories",
                to="trajectories.trace",
            ),
        ),
        migrations.CreateModel(
            name="StoredSpan",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("span_id", models.CharField(max_length=16)),
                ("payload", models.BinaryField()),
                (
                    "trace",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="spans",
                        to="trajectories.trace",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Verdict",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("verified", "Verified"),
                            ("review", "Review"),
                            ("failed", "Failed"),
                            ("rejected", "Rejected"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "findings",
                    models.JSONField(default=list, help_text="Each has a `message`, and `steps` that show it."),
                ),
                (
                    "author",
                    models.CharField(blank=True, help_text="The curator. Empty when Trodden decided.", max_length=200),
                ),
                (
                    "ruling",
                    models.UUIDField(
                        blank=True, help_text="Shared by the verdicts that a curator gave at once.", null=True
                    ),
                ),
                ("shared", models.BooleanField(default=False, help_text="It opened an agent's run to the whole bank.")),
                ("created", models.DateTimeField(auto_now_add=True)),
                (
                    "trajectory",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="verdicts",
                        to="trajectories.trajectory",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "url",
                    models.CharField(
                        max_length=2000,
                        validators=[django.core.validators.URLValidator(["http", "https"])],
                        verbose_name="address",
                    ),
                ),
                (
                    "secret",
                    models.CharField(default=trajectories.models.new_webhook_secret, editable=False, max_length=64),
                ),
                (
                    "bank",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="webhook", to="banks.bank"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Assessment",
            fields=[
                (
                    "trajectory",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="assessment",
                        serialize=False,
                        to="trajectories.trajectory",
                    ),
                ),
                (
                    "task",
                    models.BigIntegerField(
                        help_text="Equal for runs of one task that the same keys may see.", null=True
                    ),
                ),
                ("packed", models.BinaryField(default=b"")),
                ("failed", models.BooleanField(default=False)),
                ("superseded", models.BooleanField(default=False)),
                (
                    "priority",
                    models.FloatField(help_text="Higher is reviewed first. Empty when it waits for nobody.", null=True),
                ),
                (
                    "flagged",
                    models.BooleanField(
                        default=False, help_text="Something speaks against it, so no group approval covers it."
                    ),
                ),
                (
                    "procedure",
                    models.CharField(blank=True, help_text="Equal for waiting runs that did the same.", max_length=12),
                ),
                ("title", models.TextField(blank=True, help_text="That procedure's.")),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="banks.bank"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RuleSet",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("version", models.PositiveIntegerField()),
                ("source", models.JSONField()),
                ("author", models.CharField(max_length=200)),
                ("created", models.DateTimeField(auto_now_add=True)),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rule_sets",
                        to="banks.bank",
                    ),
                ),
            ],
            options={
                "ordering": ["version"],
                "constraints": [models.UniqueConstraint(fields=("bank", "version"), name="one_rule_set_per_version")],
            },
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(fields=["bank", "external_id"], name="trajectory_versions"),
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(fields=["bank", "id"], name="trajectory_newest"),
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(
                condition=models.Q(("superseded", False)), fields=["bank", "status", "id"], name="trajectory_status"
            ),
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(
                condition=models.Q(("superseded", False)), fields=["bank", "scope", "id"], name="trajectory_scope"
            ),
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(
                condition=models.Q(("superseded", False)), fields=["bank", "step_count", "id"], name="trajectory_length"
            ),
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="trajectory_due"),
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(
                condition=models.Q(("trace__isnull", False)), fields=["digest"], name="trajectory_of_trace"
            ),
        ),
        migrations.AddConstraint(
            model_name="trajectory",
            constraint=models.UniqueConstraint(
                condition=models.Q(("superseded", False)), fields=("bank", "external_id"), name="one_current_run_per_id"
            ),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="trace_due"),
        ),
        migrations.AddConstraint(
            model_name="trace",
            constraint=models.UniqueConstraint(fields=("key", "trace_id"), name="one_trace_per_key"),
        ),
        migrations.AddConstraint(
            model_name="storedspan",
            constraint=models.UniqueConstraint(fields=("trace", "span_id"), name="one_span_per_trace"),
        ),
        migrations.AddIndex(
            model_name="verdict",
            index=models.Index(
                condition=models.Q(("ruling__isnull", False)), fields=["ruling"], name="verdicts_of_ruling"
            ),
        ),
        migrations.AddIndex(
            model_name="assessment",
            index=models.Index(
                condition=models.Q(("superseded", False)), fields=["task", "trajectory"], name="runs_of_task"
            ),
        ),
        migrations.AddIndex(
            model_name="assessment",
            index=models.Index(
                condition=models.Q(("failed", True)), fields=["task", "trajectory"], name="failures_of_task"
            ),
        ),
        migrations.AddIndex(
            model_name="assessment",
            index=models.Index(
                condition=models.Q(("priority__isnull", False)),
                fields=["bank", "-priority", "trajectory"],
                name="review_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="assessment",
            index=models.Index(
                condition=models.Q(("priority__isnull", False)), fields=["bank", "procedure"], name="review_groups"
            ),
        ),
    ]

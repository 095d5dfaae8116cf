import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import pgvector.django.halfvec
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("banks", "0001_initial"),
        ("trajectories", "0001_initial"),
    ]

    operations = [
        pgvector.django.VectorExtension(),
        migrations.CreateModel(
            name="Vector",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        editable=False, help_text="Derived from the rest of the row.", primary_key=True, serialize=False
                    ),
                ),
                ("scope", models.CharField(blank=True, max_length=500)),
                ("served", models.BooleanField()),
                ("model", models.CharField(max_length=200)),
                ("embedding", pgvector.django.halfvec.HalfVectorField()),
                ("packed", models.BinaryField()),
                (
                    "bank",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="banks.bank"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Hint",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        editable=False,
                        help_text="Derived from the fact and who may see it.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("scope", models.CharField(blank=True, max_length=500)),
                ("runs", models.PositiveIntegerField(default=0)),
                ("text", models.TextField(blank=True)),
                (
                    "subject",
                    models.TextField(
                        blank=True, help_text="Hints with one subject say the same in more or less detail."
                    ),
                ),
                (
                    "topics",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        default=list,
                        help_text="It bears on a task with one of these stems.",
                        size=None,
                    ),
                ),
                ("general", models.BooleanField(default=False, help_text="Whether it bears on any work in its scope.")),
                ("evidence", models.JSONField(default=list)),
                (
                    "bank",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="hints", to="banks.bank"
                    ),
                ),
                (
                    "private_to",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="banks.key"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        editable=False,
                        help_text="Derived from the procedure and who may see it.",
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("scope", models.CharField(blank=True, max_length=500)),
                (
                    "state",
                    models.CharField(
                        choices=[("active", "Active"), ("held", "Held"), ("stale", "Stale"), ("archived", "Archived")],
                        default="active",
                        max_length=16,
                    ),
                ),
                ("created", models.DateTimeField(auto_now_add=True)),
                (
                    "state_reason",
                    models.CharField(blank=True, help_text="Why it is not active, or is flagged.", max_length=32),
                ),
                ("state_evidence", models.JSONField(blank=True, default=dict)),
                ("edits", models.JSONField(blank=True, default=list)),
                (
                    "pinned",
                    models.BooleanField(
                        default=False, help_text="Never archived by a policy, and preferred in a close call."
                    ),
                ),
                ("reviewed", models.DateTimeField(blank=True, null=True)),
                (
                    "standing",
                    models.FloatField(
                        default=0, help_text="Added to the log-odds by which likely memories are ranked."
                    ),
                ),
                ("lessons", models.JSONField(blank=True, default=list, help_text="Pitfalls learned from failed runs.")),
                ("runs", models.PositiveIntegerField(default=0)),
                ("title", models.TextField(blank=True)),
                (
                    "tools",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("changes", models.BooleanField(default=False, help_text="Whether following it changes anything.")),
                ("packed", models.BinaryField(default=b"")),
                (
                    "revision",
                    models.CharField(blank=True, help_text="A digest of the compiled procedure.", max_length=16),
                ),
                ("updated", models.DateTimeField(auto_now=True)),
                (
                    "bank",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="memories", to="banks.bank"
                    ),
                ),
                (
                    "merged_into",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="+", to="memory.memory"
                    ),
                ),
                (
                    "private_to",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="banks.key"
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "memories",
            },
        ),
        migrations.CreateModel(
            name="Contribution",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rank", models.CharField(max_length=32)),
                ("packed", models.BinaryField()),
                (
                    "trajectory",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="contributions",
                        to="trajectories.trajectory",
                    ),
                ),
                (
                    "memory",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="contributions",
                        to="memory.memory",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="OldValues",
            fields=[
                (
                    "trajectory",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="old_values",
                        serialize=False,
                        to="trajectories.trajectory",
                    ),
                ),
                ("digests", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
            ],
            options={
                "indexes": [django.contrib.postgres.indexes.GinIndex(fields=["digests"], name="runs_by_old_value")],
            },
        ),
        migrations.CreateModel(
            name="Rereading",
            fields=[
                (
                    "vector",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="memory.vector",
                    ),
                ),
                ("model", models.CharField(blank=True, max_length=200)),
                ("packed", models.BinaryField(default=b"")),
            ],
        ),
        migrations.AddField(
            model_name="vector",
            name="contribution",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="vectors", to="memory.contribution"
            ),
        ),
        migrations.AddField(
            model_name="vector",
            name="memory",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="vectors", to="memory.memory"
            ),
        ),
        migrations.AddField(
            model_name="vector",
            name="private_to",
            field=models.ForeignKey(
                db_index=False, null=True, on_delete=django.db.models.deletion.CASCADE, related_name="+", to="banks.key"
            ),
        ),
        migrations.CreateModel(
            name="Sighting",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("rank", models.CharField(max_length=32)),
                ("packed", models.BinaryField()),
                (
                    "hint",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sightings",
                        to="memory.hint",
                    ),
                ),
                (
                    "trajectory",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sightings",
                        to="trajectories.trajectory",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="hint",
            index=models.Index(
                condition=models.Q(("text", ""), _negated=True), fields=["bank", "scope"], name="agreed_hints"
            ),
        ),
        migrations.AddIndex(
            model_name="memory",
            index=models.Index(
                condition=models.Q(("state", "active"), _negated=True),
                fields=["bank", "state"],
                name="memories_not_served",
            ),
        ),
        migrations.AddIndex(
            model_name="contribution",
            index=models.Index(fields=["memory", "rank"], name="contribution_sample"),
        ),
        migrations.AddIndex(
            model_name="rereading",
            index=models.Index(fields=["model"], name="rereadings_by_model"),
        ),
        migrations.AddIndex(
            model_name="vector",
            index=models.Index(fields=["bank", "scope"], name="vectors_of_bank"),
        ),
        migrations.AddIndex(
            model_name="vector",
            index=models.Index(fields=["bank", "model"], name="models_of_bank"),
        ),
        migrations.AddIndex(
            model_name="sighting",
            index=models.Index(fields=["hint", "rank"], name="sighting_sample"),
        ),
        # The default model's size. Vectors of any size share the column, so each size has its own index.
        migrations.RunSQL(
            "CREATE INDEX vectors_384 ON memory_vector USING hnsw ((embedding::halfvec(384)) halfvec_ip_ops) WHERE vector_dims(embedding) = 384",
            "DROP INDEX vectors_384",
        ),
    ]

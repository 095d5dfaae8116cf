import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

# Every verified run has old values, and every run in the review queue has a priority.
RECORD_EXISTING_RUNS = """
    INSERT INTO memory_derivation (trajectory_id, compiler_version, attempts, retry_at)
    SELECT trajectory_id, 1, 0, now() FROM (
        SELECT trajectory_id FROM memory_oldvalues
        UNION SELECT trajectory_id FROM trajectories_assessment WHERE priority IS NOT NULL
    ) AS distilled ORDER BY trajectory_id
"""


class Migration(migrations.Migration):
    dependencies = [("memory", "0001_initial"), ("trajectories", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Derivation",
            fields=[
                (
                    "trajectory",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="trajectories.trajectory",
                    ),
                ),
                ("compiler_version", models.PositiveIntegerField()),
                (
                    "attempts",
                    models.PositiveIntegerField(
                        default=0, help_text="Attempts to re-derive it since the last success."
                    ),
                ),
                (
                    "retry_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="It is not re-derived before this time."
                    ),
                ),
            ],
            options={"indexes": [models.Index(fields=["compiler_version", "retry_at"], name="derivations_by_version")]},
        ),
        migrations.RunSQL(RECORD_EXISTING_RUNS, migrations.RunSQL.noop),
    ]

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("banks", "0001_initial"),
        ("trajectories", "0001_initial"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="trace",
            name="trace_due",
        ),
        migrations.RemoveIndex(
            model_name="trajectory",
            name="trajectory_due",
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["key", "due_at"], name="trace_due_by_key"
            ),
        ),
        migrations.AddIndex(
            model_name="trajectory",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["bank", "due_at", "id"], name="trajectory_queue"
            ),
        ),
    ]

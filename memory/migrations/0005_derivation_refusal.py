from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("memory", "0004_contribution_origins")]

    operations = [
        migrations.AddField(
            model_name="derivation",
            name="refusal",
            field=models.TextField(
                blank=True, db_default="", help_text="The limit that leaves it without a procedure."
            ),
        ),
    ]

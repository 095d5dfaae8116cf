from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("memory", "0005_derivation_refusal")]

    operations = [
        migrations.AddField(
            model_name="memory",
            name="use_for",
            field=models.TextField(blank=True, db_default="", help_text="The kind of request that it serves."),
        ),
    ]

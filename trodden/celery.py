import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "trodden.settings")

app = Celery("trodden")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks(["trodden"])
# The current app is thread-local; web threads fall back to the default app.
app.set_default()

from importlib import import_module

from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "trodden"

    def ready(self) -> None:
        # Shared tasks bind to the current Celery app, so it must be created before a task is sent.
        import_module("trodden.celery")

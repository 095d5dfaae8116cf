"""Celery tasks, by area. Each module registers its own periodic tasks.

Task names are stored in broker messages, so a renamed task keeps its original `name`. A task that can take
more than a few seconds has `base=SlowTask`.
"""

from trodden.tasks import erasure, intake, outcomes, playbooks, rederivation, rescanning, retention, verifiers

__all__ = ["erasure", "intake", "outcomes", "playbooks", "rederivation", "rescanning", "retention", "verifiers"]

"""Queries the earliest runs of a task, at a cost that is independent of the task's run count."""

import hashlib
from collections.abc import Collection

from django.db import connection
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from trajectories.models import Assessment, Trajectory
from trajectories.verification.decision import MAX_SIBLINGS

_EARLIEST_RUNS_SQL = """
    SELECT run.trajectory_id FROM unnest(%s::bigint[]) AS requested(task), LATERAL (
        SELECT trajectory_id FROM trajectories_assessment WHERE task = requested.task AND NOT superseded AND {condition}
        ORDER BY trajectory_id LIMIT %s
    ) run
"""


def compute_task_key(trajectory: Trajectory, task_digest: str) -> int:
    """Includes `private_to_id`, so that an agent's private runs never affect the status of other keys' runs."""
    parts = (trajectory.bank_id, trajectory.scope, trajectory.private_to_id, task_digest)
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], signed=True)


def get_earliest_assessments(task_keys: Collection[int], *, failed: bool = False) -> QuerySet[Assessment]:
    ids = RawSQL(_EARLIEST_RUNS_SQL.format(condition="failed" if failed else "true"), [list(task_keys), MAX_SIBLINGS])
    return Assessment.objects.filter(pk__in=ids).order_by("pk")


def lock_tasks(task_keys: Collection[int]) -> None:
    """Locks `task_keys` until the transaction ends, so that concurrent workers see each other's runs of a task."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(task) FROM unnest(%s::bigint[]) AS task", [sorted(task_keys)])

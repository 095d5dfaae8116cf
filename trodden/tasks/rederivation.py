import time

from django.utils import timezone

from memory.rederivation import rederive_batch
from trajectories.models import Trajectory
from trodden.celery import app

_INTERVAL_SECONDS = 5
# Shorter than the interval, so that these tasks do not accumulate ahead of others in the queue.
_TIME_SLICE_SECONDS = 4


@app.task(name="trodden.tasks.rederivation.rederive_outdated_runs")  # type: ignore[untyped-decorator]
def rederive_outdated_runs() -> None:
    """Stops after one batch while stored runs wait for processing, so that neither starves the other."""
    deadline = time.monotonic() + _TIME_SLICE_SECONDS
    while rederive_batch():
        if time.monotonic() >= deadline or Trajectory.objects.filter(due_at__lte=timezone.now()).exists():
            return


# The expiry outlasts an intake task's time slice, or a steady import would discard every one of these.
app.add_periodic_task(_INTERVAL_SECONDS, rederive_outdated_runs.s(), name="rederive-outdated-runs", expires=30)

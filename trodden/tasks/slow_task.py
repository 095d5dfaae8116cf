"""The base class of tasks that wait on the network or run for minutes."""

import threading
from collections.abc import Hashable
from typing import Any

from celery import Task
from django.conf import settings

_lock = threading.Lock()
# For each call in progress, whether the same call was requested again since it started.
_rerun_requested: dict[tuple[Hashable, ...], bool] = {}


class SlowTask(Task):  # type: ignore[misc]
    """Use as `@app.task(base=SlowTask)`. The task runs in a thread of the slow worker, so it never delays ingestion.

    Its message is acknowledged on receipt, because the broker would redeliver it after the visibility timeout. So keep
    the task's state in the database, and send it periodically to resume after a crash. Arguments must be hashable.
    """

    queue = settings.SLOW_QUEUE
    acks_late = False

    def __call__(self, *args: Hashable, **kwargs: Hashable) -> Any:
        """Coalesces equal concurrent calls into one rerun, so that periodic messages cannot occupy every thread."""
        call_key = (self.name, args, *sorted(kwargs.items()))
        with _lock:
            is_running = call_key in _rerun_requested
            _rerun_requested[call_key] = is_running
        if is_running:
            return None
        try:
            return super().__call__(*args, **kwargs)
        finally:
            with _lock:
                should_rerun = _rerun_requested.pop(call_key)
            if should_rerun:
                self.delay(*args, **kwargs)

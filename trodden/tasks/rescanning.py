import time

from curation.rescanning.batches import rescan_batch
from trodden.celery import app
from trodden.tasks.slow_task import SlowTask

_INTERVAL_SECONDS = 3
# Bounds the delay of a worker's shutdown. The next task resumes the scan.
_TIME_SLICE_SECONDS = 10


@app.task(base=SlowTask, name="trodden.tasks.rescanning.rescan_stored_data")  # type: ignore[untyped-decorator]
def rescan_stored_data() -> None:
    deadline = time.monotonic() + _TIME_SLICE_SECONDS
    while rescan_batch() and time.monotonic() < deadline:
        pass


app.add_periodic_task(_INTERVAL_SECONDS, rescan_stored_data.s(), name="rescan-stored-data", expires=30)

from curation import erasure
from trodden.celery import app
from trodden.tasks.slow_task import SlowTask

_INTERVAL_SECONDS = 5


@app.task(base=SlowTask)  # type: ignore[untyped-decorator]
def continue_erasures() -> None:
    """Takes no arguments, so that no message refers to what is erased."""
    while erasure.process_due_batch():
        pass


app.add_periodic_task(_INTERVAL_SECONDS, continue_erasures.s(), name="continue-erasures", expires=_INTERVAL_SECONDS)

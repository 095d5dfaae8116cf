from banks.models import Bank
from curation import staleness
from curation.staleness.services import SWEEP_INTERVAL_SECONDS
from reuse.feedback import counters
from trodden.celery import app


@app.task(name="trodden.tasks.outcomes.review_banks")  # type: ignore[untyped-decorator]
def schedule_bank_maintenance() -> None:
    """Send one task per bank, so that a failure in one bank does not affect the others."""
    for bank_id in Bank.objects.values_list("pk", flat=True):
        sweep_stale_memories.delay(bank_id)
        trim_log.delay(bank_id)


@app.task(name="trodden.tasks.outcomes.review_bank")  # type: ignore[untyped-decorator]
def sweep_stale_memories(bank_id: int) -> None:
    for bank in Bank.objects.filter(pk=bank_id):
        staleness.sweep_bank(bank=bank)


@app.task  # type: ignore[untyped-decorator]
def trim_log(bank_id: int) -> None:
    if not counters.trim_log(bank_id=bank_id):
        trim_log.delay(bank_id)


app.add_periodic_task(
    SWEEP_INTERVAL_SECONDS, schedule_bank_maintenance.s(), name="review-banks", expires=SWEEP_INTERVAL_SECONDS
)

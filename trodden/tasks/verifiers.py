from trajectories.verdicts import verifier_queue
from trodden.celery import app
from trodden.tasks.slow_task import SlowTask


@app.task(base=SlowTask)  # type: ignore[untyped-decorator]
def call_verifiers(bank_id: int) -> None:
    """One task per bank, so that a slow webhook delays only its own bank."""
    if verifier_queue.process_batch(bank_id):
        app.send_task("trodden.tasks.intake.process")
        call_verifiers.delay(bank_id)


def schedule_verifier_calls() -> None:
    for bank_id in verifier_queue.list_due_bank_ids():
        call_verifiers.delay(bank_id)

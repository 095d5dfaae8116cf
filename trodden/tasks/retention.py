from curation.retention import retention_policies
from trodden.celery import app
from trodden.tasks.slow_task import SlowTask


@app.task  # type: ignore[untyped-decorator]
def apply_policies() -> None:
    """Send one task per policy, so that a failure in one policy does not affect the others."""
    for policy_id in retention_policies.get_due_policies().values_list("pk", flat=True):
        apply_policy.delay(policy_id)


@app.task(base=SlowTask)  # type: ignore[untyped-decorator]
def apply_policy(policy_id: int) -> None:
    for policy in retention_policies.get_due_policies().filter(pk=policy_id):
        retention_policies.run_policy(policy=policy)


# Each policy stores the time of its last run, so a server that restarts daily still applies it.
app.add_periodic_task(600, apply_policies.s(), name="retention", expires=600)

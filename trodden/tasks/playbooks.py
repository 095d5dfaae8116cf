from curation.playbooks import services
from trodden.celery import app
from trodden.tasks.slow_task import SlowTask


@app.task(base=SlowTask)  # type: ignore[untyped-decorator]
def improve_playbooks() -> None:
    """Run the playbook searches that were queued from the web UI."""
    services.run_queued_searches()


app.add_periodic_task(5, improve_playbooks.s(), name="improve-playbooks", expires=5)

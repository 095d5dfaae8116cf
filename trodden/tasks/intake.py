from django.utils import timezone

from banks.models import Bank
from memory.embeddings import indexing
from trajectories.ingestion import span_store
from trajectories.models import Trajectory
from trodden import pipeline
from trodden.celery import app
from trodden.tasks.slow_task import SlowTask
from trodden.tasks.verifiers import schedule_verifier_calls

# Limits one task's duration, so that other tasks run and the broker's visibility timeout does not expire.
_TIME_SLICE_SECONDS = 10


@app.task(name="trodden.tasks.intake.process")  # type: ignore[untyped-decorator]
def process_queues() -> None:
    """Sent after each change, and periodically to cover lost messages."""
    schedule_verifier_calls()
    if not pipeline.process_until_idle(_TIME_SLICE_SECONDS, after_batch=schedule_verifier_calls):
        process_queues.delay()
    elif indexing.has_due_reranker_embeddings():
        precompute_reranker_embeddings.delay()


@app.task(base=SlowTask)  # type: ignore[untyped-decorator]
def precompute_reranker_embeddings() -> None:
    """Stops when a run is due, to leave the CPU to ingestion. `process_queues` sends it again."""
    while not Trajectory.objects.filter(due_at__lte=timezone.now()).exists() and indexing.embed_reranker_batch():
        pass


@app.task  # type: ignore[untyped-decorator]
def create_vector_index() -> None:
    """Not part of `reindex_banks`, so that the slow worker loads the embedding model only to re-embed."""
    indexing.ensure_index()


@app.task  # type: ignore[untyped-decorator]
def forget_old_spans() -> None:
    span_store.delete_expired_spans()


@app.task(name="trodden.tasks.intake.follow_model", base=SlowTask)  # type: ignore[untyped-decorator]
def reindex_banks() -> None:
    """Re-embed every bank after a change of the embedding model."""
    for bank_id in Bank.objects.values_list("pk", flat=True):
        indexing.migrate_embeddings(bank_id)


app.add_periodic_task(30, create_vector_index.s(), name="create-vector-index", expires=30)
app.add_periodic_task(30, reindex_banks.s(), name="follow-model", expires=30)
app.add_periodic_task(5, process_queues.s(), name="sweep", expires=5)
app.add_periodic_task(3600, forget_old_spans.s(), name="forget-old-spans")

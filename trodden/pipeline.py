"""The processing pipeline from a stored run to its memories."""

import time
from collections.abc import Callable, Sequence

from curation import staleness
from memory import services as memories
from reuse.feedback import outcomes
from trajectories.ingestion import span_store
from trajectories.models import Trace, Trajectory
from trajectories.verdicts import dead_letters, verdict_pipeline, verifier_queue
from trajectories.work_queue import WorkQueue

_BATCH_DELAY_SECONDS = 0.1


def _process_runs(trajectories: Sequence[Trajectory]) -> None:
    """Runs in one transaction with `trajectories` locked. Each stage is idempotent, as a changed run is requeued."""
    trajectories = verdict_pipeline.verify_trajectories(trajectories=trajectories)
    memories.sync_memories(trajectories)
    staleness.reinstate_confirmed_memories(trajectories)
    staleness.sync_missing_commands(trajectories)
    # Last, because this blocks outcomes posted to the same bank until the commit.
    outcomes.link_trajectories(trajectories)


_TRACE_QUEUE = WorkQueue(
    Trace.objects.select_related("key__bank"), span_store.assemble_traces, span_store.log_dead_letter_trace, "key_id"
)
_RUN_QUEUE = WorkQueue(Trajectory.objects.with_payload(), _process_runs, dead_letters.move_to_dead_letter)


def _process_ingestion_batch() -> bool:
    return any([_TRACE_QUEUE.process_batch(), _RUN_QUEUE.process_batch(), staleness.evaluate_due_memories()])


def process_batch() -> bool:
    """Process one batch of each queue, for a command that cannot rely on a worker. Return False if nothing was due."""
    return _process_ingestion_batch() or any(map(verifier_queue.process_batch, verifier_queue.list_due_bank_ids()))


def drain_queues() -> None:
    while process_batch():
        pass


def process_until_idle(timeout_seconds: float, after_batch: Callable[[], None]) -> bool:
    """Process due work, except verifier calls. Return False if `timeout_seconds` elapses first."""
    deadline, was_busy = time.monotonic() + timeout_seconds, False
    while time.monotonic() < deadline:
        if _process_ingestion_batch():
            was_busy = True
            after_batch()
        elif was_busy:
            # During an import more runs are about to arrive, and one large batch is cheaper to process.
            was_busy = False
            time.sleep(_BATCH_DELAY_SECONDS)
        else:
            return True
    return False

import time
from datetime import timedelta

import pytest
from django.utils import timezone

from banks.services import create_key, ensure_bank
from trajectories import services, work_queue
from trajectories.ingestion.run_store import store_runs
from trajectories.models import Trace, Trajectory
from trajectories.work_queue import DEFERRAL_OFFSET, WorkQueue, compute_queue_lag, defer_rows
from trodden import pipeline


@pytest.fixture
def store_order_runs(db, build_order_run):
    def store(bank_name, *run_ids):
        runs = [build_order_run(run_id, order=f"A-{run_id}", success=True) for run_id in run_ids]
        store_runs(bank=ensure_bank(name=bank_name), runs=runs, key=None)

    return store


def create_recording_queue(batches):
    return WorkQueue(Trajectory.objects.all(), lambda rows: batches.append([str(row) for row in rows]), print)


def test_a_run_over_its_time_budget_goes_to_review_without_retries(store_order_runs, settings, monkeypatch, bank):
    settings.RUN_CPU_SECONDS = 2
    slow_batch_sizes = []

    def sync_memories(trajectories):
        if "slow" in map(str, trajectories):
            slow_batch_sizes.append(len(trajectories))
            while True:
                pass

    monkeypatch.setattr("memory.services.sync_memories", sync_memories)
    store_order_runs("main", "a", "slow", "z")
    pipeline.drain_queues()
    statuses = dict(Trajectory.objects.values_list("external_id", "status"))
    assert statuses == {"a": "verified", "slow": "review", "z": "verified"}
    assert slow_batch_sizes.count(1) == 1
    assert services.get_status_reasons(trajectory=services.get_dead_letter_runs(bank=bank).get()) == [
        "Processing exceeded the time budget of 2 s of CPU time (TRODDEN_RUN_CPU_SECONDS)."
    ]
    assert services.count_runs(bank=bank)[1] == 0


def test_a_new_bank_is_served_next_and_then_banks_alternate(store_order_runs, monkeypatch):
    monkeypatch.setattr(work_queue, "MAX_BATCH_ROWS", 2)
    store_order_runs("first", "a1", "a2", "a3", "a4", "a5")
    store_order_runs("second", "b1", "b2", "b3")
    queue = create_recording_queue(batches := [])
    queue.process_batch()
    queue.process_batch()
    store_order_runs("third", "c1")
    while queue.process_batch():
        pass
    assert batches == [["a1", "a2"], ["b1", "b2"], ["c1"], ["a3", "a4"], ["b3"], ["a5"]]


def test_more_keys_give_a_bank_no_more_trace_batches(db):
    for index, bank_name in enumerate(["first", "first", "first", "second"]):
        key, _ = create_key(bank=ensure_bank(name=bank_name), role="agent")
        Trace.objects.create(key=key, trace_id=str(index))
    trace_ids = []
    queue = WorkQueue(Trace.objects.all(), lambda rows: trace_ids.append(rows[0].trace_id), print, "key_id")
    while queue.process_batch():
        pass
    assert trace_ids == ["0", "3", "1", "2"]


def test_the_batch_size_follows_the_cpu_time_of_a_banks_runs(store_order_runs, monkeypatch):
    monkeypatch.setattr(work_queue, "MAX_BATCH_ROWS", 8)
    store_order_runs("main", *(f"run{index}" for index in range(24)))
    batches = []
    # Each run of the first batch takes one second, and later runs take none.
    monkeypatch.setattr(time, "thread_time", lambda: len(batches[0]) if batches else 0)
    queue = create_recording_queue(batches)
    while queue.process_batch():
        pass
    assert [len(batch) for batch in batches] == [8, 2, 4, 8, 2]


def test_a_deferred_row_is_not_claimed_and_counts_towards_the_lag(store_order_runs):
    store_order_runs("main", "a")
    defer_rows(Trajectory.objects.all())
    assert not create_recording_queue([]).process_batch()
    Trajectory.objects.update(due_at=timezone.now() + DEFERRAL_OFFSET - timedelta(days=3))
    assert compute_queue_lag(Trajectory.objects.all()).days == 3

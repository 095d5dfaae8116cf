import io

from django.core.management import call_command
from msgspec.structs import replace

from banks.services import ensure_bank
from memory import compilation, services
from memory.models import Memory, MemoryState
from tests.support.runs.run_builders import BOOKING_RUNS, CANCEL_BOOKING_TASK, build_booking_run
from trajectories.ingestion.run_store import store_runs
from trajectories.run import Outcome
from trajectories.verdicts.review_queue import reject_run
from trodden import pipeline


def get_memory_rows(bank):
    return sorted(Memory.objects.with_runs().filter(bank=bank).values_list("title", "runs", "revision"))


def test_runs_that_share_a_procedure_make_one_memory(bank, ingest_runs):
    ingest_runs(*BOOKING_RUNS)
    assert [row[:2] for row in get_memory_rows(bank)] == [("Cancel booking", 2), ("Upgrade booking seats", 1)]


def test_memories_do_not_depend_on_arrival_order_or_a_rebuild(bank, ingest_runs, monkeypatch):
    monkeypatch.setattr(compilation, "SAMPLE_SIZE", 3)
    runs = [
        build_booking_run(number, "Cancel my booking.", "cancel_booking", by_phone=number % 2) for number in range(1, 8)
    ]
    for run in runs:
        ingest_runs(run)
    other_bank = ensure_bank(name="other")
    store_runs(bank=other_bank, runs=runs[::-1])
    pipeline.drain_queues()
    before, ids = get_memory_rows(bank), set(bank.memories.values_list("pk"))
    call_command("rebuild", stdout=io.StringIO())
    assert before == get_memory_rows(bank) == get_memory_rows(other_bank)
    assert ids == set(bank.memories.values_list("pk"))
    assert bank.memories.get().vectors.count() == 3


def test_retracting_a_run_restores_the_previous_memories(bank, ingest_runs):
    ingest_runs(BOOKING_RUNS[0])
    expected_rows = get_memory_rows(bank)
    for trajectory in ingest_runs(*BOOKING_RUNS[1:]):
        reject_run(trajectory=trajectory, author="curator")
    pipeline.drain_queues()
    assert get_memory_rows(bank) == expected_rows


def test_a_failed_run_is_never_served(ingest_runs, recall_task):
    ingest_runs(replace(BOOKING_RUNS[0], outcome=Outcome(False)))
    assert recall_task(CANCEL_BOOKING_TASK).reason == "empty"


def test_scoped_run_is_served_only_in_its_scope_and_bank(ingest_runs, recall_task, create_api_client):
    ingest_runs(replace(BOOKING_RUNS[0], scope="north"), BOOKING_RUNS[2])
    assert [bool(recall_task(CANCEL_BOOKING_TASK, scope=scope).note) for scope in ("north", "south", "")] == [
        True,
        False,
        False,
    ]
    assert recall_task("Upgrade the seats of booking BK-550123.", scope="south").note
    assert (
        create_api_client(bank="other").post("recall", {"task": CANCEL_BOOKING_TASK, "scope": "north"}).json()["reason"]
        == "empty"
    )


def test_archiving_and_restoring_take_effect_immediately(bank, ingest_runs, recall_task):
    ingest_runs(BOOKING_RUNS[0])
    for new_state, served in ((MemoryState.ACTIVE, True), (MemoryState.ARCHIVED, False), (MemoryState.ACTIVE, True)):
        services.set_state(memories=bank.memories.all(), state=new_state)
        assert bool(recall_task(CANCEL_BOOKING_TASK).note) is served

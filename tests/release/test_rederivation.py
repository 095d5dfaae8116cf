"""Background re-derivation after a change of the compiler version."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from msgspec.structs import replace

from curation import staleness
from curation.audit import change_log
from curation.editing import corrections, editor
from curation.retention import archive_purge
from memory import compiler_version, rederivation, services
from memory.consolidation import approval, id_resolution
from memory.consolidation.edits import SetTitle
from memory.models import Derivation, Memory
from reuse.feedback import outcomes
from reuse.models import Record
from reuse.schemas import Query
from reuse.services import handle_recall
from tests.support.ingestion import store_and_process_runs
from tests.support.runs.shop_runs import REFUND_TASK, build_close_ticket_run, build_invite_run, build_refund_run
from trajectories.ingestion.run_store import store_runs
from trajectories.run import Outcome
from trajectories.verdicts import review_queue
from trajectories.work_queue import get_requeue_fields
from trodden import pipeline
from trodden.tasks import rederivation as rederivation_task
from trodden.tasks.rederivation import rederive_outdated_runs


def process_runs(bank, *runs):
    store_and_process_runs(bank, runs)


def get_memory(run_id):
    return Memory.objects.get(contributions__trajectory__external_id=run_id)


def get_change_arguments(run_id):
    return {
        "memory": get_memory(run_id),
        "expected_version": change_log.compute_version(get_memory(run_id)),
        "author": "ann",
    }


def get_outdated_run_ids():
    return set(Derivation.objects.outdated().values_list("trajectory__external_id", flat=True))


def recall_refund(bank):
    return handle_recall(bank_id=bank.pk, key=None, query=Query(task=REFUND_TASK))


@pytest.fixture
def upgrade_compiler(monkeypatch):
    """Increments the version, changes every memory id, and returns a list of the runs distilled from then on."""

    def upgrade(before_distil=lambda run: None):
        compute_signature, distil, distilled_ids = id_resolution.compute_signature, services.distil_run, []

        def record_distil(run):
            distilled_ids.append(run.id)
            before_distil(run)
            return distil(run)

        monkeypatch.setattr(compiler_version, "COMPILER_VERSION", compiler_version.COMPILER_VERSION + 1)
        monkeypatch.setattr(id_resolution, "compute_signature", lambda procedure: f"new {compute_signature(procedure)}")
        monkeypatch.setattr(services, "distil_run", record_distil)
        monkeypatch.setattr(rederivation, "BATCH_SIZE", 2)
        return distilled_ids

    return upgrade


def test_curation_and_stats_follow_new_ids_while_recall_is_available(bank, create_api_client, upgrade_compiler):
    process_runs(
        bank,
        build_refund_run(1),
        build_refund_run(2),
        build_refund_run(3),
        build_close_ticket_run(1),
        build_invite_run(1),
    )
    editor.edit_memory(edits=[SetTitle("Send money back")], **get_change_arguments("refund-1"))
    editor.set_pinned(pinned=True, **get_change_arguments("refund-1"))
    old_id, key = get_memory("refund-1").pk, create_api_client().key
    corrections.add_corrections(bank=bank, memory_ids=[old_id], task="Water the plants.", scope="", author="ann")
    archive_purge.archive_memory(**get_change_arguments("close-1"))
    staleness.retire_tool(bank=bank, tool="invite_user", author="ann")
    recall_ids = [recall_refund(bank).id for _ in range(2)]
    for recall_id in recall_ids:
        outcomes.report_outcome(key=key, recall_id=recall_id, outcome=Outcome(True))

    distilled_ids = upgrade_compiler()
    while rederivation.rederive_batch():
        assert "Send money back" in recall_refund(bank).note.text

    assert sorted(distilled_ids) == ["close-1", "invite-1", "refund-1", "refund-2", "refund-3"]
    memory = get_memory("refund-1")
    assert editor.resolve_memory(bank=bank, memory_id=old_id) == memory and memory.pk != old_id
    assert (memory.runs, memory.pinned, memory.compiled.not_for) == (3, True, ["Water the plants."])
    assert get_memory("close-1").state == "archived"
    assert (get_memory("invite-1").state, get_memory("invite-1").state_reason) == ("stale", "retired")
    # A corrected outcome amends the record that now holds it.
    outcomes.report_outcome(key=key, recall_id=recall_ids[0], outcome=Outcome(False))
    assert list(Record.objects.values_list("memory", "successes", "failures")) == [(memory.pk, 1, 1)]


def test_a_held_memory_stays_held_after_its_policy_is_disabled(bank, upgrade_compiler):
    approval.set_review_policy(bank=bank, hold_new_changes=True)
    process_runs(bank, build_close_ticket_run(1))
    approval.set_review_policy(bank=bank, hold_new_changes=False)
    upgrade_compiler()
    assert rederivation.rederive_batch()
    assert get_memory("close-1").state == "held"


def test_edits_follow_an_outdated_run_that_the_pipeline_reaches_first(bank, upgrade_compiler):
    process_runs(bank, build_refund_run(1))
    editor.edit_memory(edits=[SetTitle("Send money back")], **get_change_arguments("refund-1"))
    upgrade_compiler()
    bank.trajectories.update(**get_requeue_fields())
    pipeline.drain_queues()
    assert get_memory("refund-1").title == "Send money back"
    assert not get_outdated_run_ids()


def test_only_verified_and_waiting_runs_are_rederived(bank, upgrade_compiler):
    process_runs(
        bank,
        build_close_ticket_run(1),
        build_close_ticket_run(2),
        replace(build_close_ticket_run(3), outcome=None),
        replace(build_close_ticket_run(4), outcome=Outcome(False)),
    )
    review_queue.reject_run(trajectory=bank.trajectories.get(external_id="close-2"), author="ann")
    pipeline.drain_queues()
    upgrade_compiler()
    assert get_outdated_run_ids() == {"close-1", "close-3"}


def test_a_run_that_raises_blocks_no_other_and_is_retried(bank, upgrade_compiler, caplog):
    process_runs(bank, build_refund_run(1), build_close_ticket_run(1), build_invite_run(1))
    failing_ids = {"refund-1"}

    def raise_for_failing_run(run):
        if run.id in failing_ids:
            raise ValueError("cannot distil this run")

    upgrade_compiler(raise_for_failing_run)
    while rederivation.rederive_batch():
        pass
    assert get_outdated_run_ids() == {"refund-1"}
    assert "cannot distil this run" in caplog.text
    assert recall_refund(bank).note

    failing_ids.clear()
    Derivation.objects.update(retry_at=timezone.now())
    assert rederivation.rederive_batch()
    assert not get_outdated_run_ids()


def test_after_a_worker_exits_its_runs_are_retried_one_at_a_time(bank, upgrade_compiler):
    process_runs(bank, build_refund_run(1), build_close_ticket_run(1))

    def exit_worker(run):
        if run.id == "refund-1":
            raise SystemExit

    upgrade_compiler(exit_worker)
    with pytest.raises(SystemExit):
        rederivation.rederive_batch()
    assert not rederivation.rederive_batch()
    Derivation.objects.filter(trajectory__external_id="close-1").update(retry_at=timezone.now())
    Derivation.objects.filter(trajectory__external_id="refund-1").update(retry_at=timezone.now())
    assert rederivation.rederive_batch()
    assert get_outdated_run_ids() == {"refund-1"}


@pytest.mark.django_db(transaction=True)
def test_concurrent_workers_rederive_each_run_once(bank, upgrade_compiler):
    process_runs(bank, *map(build_refund_run, range(12)))
    editor.edit_memory(edits=[SetTitle("Send money back")], **get_change_arguments("refund-1"))
    distilled_ids = upgrade_compiler()

    def run_worker(_):
        try:
            while rederivation.rederive_batch():
                pass
        finally:
            connection.close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_worker, range(3)))
    assert len(distilled_ids) == len(set(distilled_ids)) == 12
    assert list(bank.memories.with_runs().values_list("title", "runs")) == [("Send money back", 12)]


def test_the_task_yields_to_ingestion_and_to_its_deadline(bank, upgrade_compiler, monkeypatch):
    process_runs(bank, *map(build_close_ticket_run, range(8)))
    upgrade_compiler()
    monkeypatch.setattr(rederivation_task, "_TIME_SLICE_SECONDS", 0)
    rederive_outdated_runs()
    assert len(get_outdated_run_ids()) == 6
    monkeypatch.setattr(rederivation_task, "_TIME_SLICE_SECONDS", 600)
    store_runs(bank=bank, runs=[build_invite_run(1)])
    rederive_outdated_runs()
    assert len(get_outdated_run_ids()) == 4
    pipeline.drain_queues()
    rederive_outdated_runs()
    assert not get_outdated_run_ids()


def test_an_older_worker_skips_runs_of_a_later_compiler_version(bank):
    process_runs(bank, build_close_ticket_run(1))
    Derivation.objects.update(compiler_version=compiler_version.COMPILER_VERSION + 1)
    assert not rederivation.rederive_batch()


def test_an_up_to_date_bank_costs_one_index_lookup(bank):
    process_runs(bank, build_close_ticket_run(1))
    with CaptureQueriesContext(connection) as queries:
        rederive_outdated_runs()
    (statement,) = (query["sql"] for query in queries if "SAVEPOINT" not in query["sql"])
    with connection.cursor() as cursor:
        # The table is too small for the planner to prefer an index by itself.
        cursor.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
        cursor.execute(f"EXPLAIN {statement}")
        assert "Index Cond: ((compiler_version <" in str(cursor.fetchall())

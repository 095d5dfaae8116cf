"""Curators' changes that run concurrently with ingestion and derivation."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from curation import erasure
from curation.audit import change_log, reverting
from curation.editing import merge_split
from memory.services import rebuild_memories
from tests.support.runs.shop_runs import build_quick_refund_run, build_refund_run
from trodden import pipeline

pytestmark = pytest.mark.django_db(transaction=True)
EMAIL = "ottoline.quillfeather@example.com"


def run_concurrently(*jobs):
    def run_job(job):
        try:
            job()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(run_job, jobs))
    pipeline.drain_queues()


def get_memory_rows(shop):
    return set(shop.bank.memories.with_runs().values_list("pk", "runs", "revision"))


def test_merge_during_ingestion_equals_a_rebuild(shop):
    def merge_memories():
        into = shop.get_memory("refund-1")
        return merge_split.merge_memories(
            into=into, expected_target_version=change_log.compute_version(into), **shop.get_edit_arguments("quick-1")
        )

    def merge_and_revert():
        for _ in range(3):
            reverting.revert_change(change=merge_memories(), author="bo")
        merge_memories()

    run_concurrently(
        merge_and_revert,
        lambda: [
            shop.ingest_runs(build_quick_refund_run(number), build_refund_run(number)) for number in range(10, 18)
        ],
    )
    before = get_memory_rows(shop)
    rebuild_memories(bank=shop.bank)
    assert (shop.get_memory("quick-17").runs, get_memory_rows(shop)) == (20, before)


def test_erasure_covers_runs_ingested_concurrently(shop):
    target = erasure.Target(value=EMAIL)
    token = erasure.preview_erasure(bank=shop.bank, target=target).token
    shop.ingest_runs(build_refund_run(9, EMAIL))
    run_concurrently(
        lambda: [shop.ingest_runs(build_refund_run(number, EMAIL)) for number in range(10, 18)],
        lambda: erasure.forget_target(bank=shop.bank, target=target, author="ann", token=token),
    )
    assert [trajectory for trajectory in shop.bank.trajectories.all() if EMAIL in repr(trajectory.run)] == []
    assert shop.bank.trajectories.filter(status="verified").count() == 16

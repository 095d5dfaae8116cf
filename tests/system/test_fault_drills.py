"""The short fault drills. Each raises AssertionError at its first failed check."""

import pytest

from testkit.faults import changes, crashes, inputs


@pytest.fixture(autouse=True)
def restart_stopped_nodes(cluster):
    cluster.start()


def test_archiving_and_revocation_apply_to_every_server_immediately(cluster):
    changes.check_immediate_revocation(cluster)


def test_a_servers_processes_share_metrics_and_rate_limits(cluster):
    changes.check_shared_counters(cluster)


def test_a_restored_backup_gives_the_same_notes(cluster):
    changes.check_backup_restore(cluster)


def test_stalled_uploads_release_their_threads(cluster):
    inputs.check_stalled_uploads(cluster)


def test_oversized_and_deeply_nested_input_is_rejected_under_a_memory_limit(cluster):
    inputs.check_oversized_bodies(cluster)


def test_recall_is_available_without_workers(cluster):
    crashes.check_worker_outage(cluster)


def test_a_database_outage_returns_503_until_recovery(cluster):
    crashes.check_database_outage(cluster)


def test_a_full_disk_returns_503_until_space_is_freed(cluster):
    if not cluster.disk.is_mount():
        pytest.skip("needs the right to mount a small file system")
    crashes.check_full_disk(cluster)


def test_a_worker_continues_after_a_failed_task_acknowledgement(cluster):
    crashes.check_broker_loss_during_task(cluster)


def test_killing_each_server_loses_and_duplicates_no_run(cluster):
    crashes.check_kill_recovery(cluster, rounds=1)


def test_schemathesis_finds_no_server_error_and_no_mismatch(cluster):
    inputs.check_schema_conformance(cluster, examples=5)


def test_the_logs_of_all_drills_are_json_without_run_content(cluster):
    changes.check_logs(cluster)

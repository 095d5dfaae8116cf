"""Drills that kill a service or fill the disk. Each returns a summary, or raises AssertionError."""

import random
import re
import shutil
import statistics
import time
from contextlib import closing, suppress

import psycopg

from testkit.assertions import assert_true, wait_until
from testkit.faults.cluster import Cluster
from testkit.faults.load import TASKS, BankClient, build_run
from testkit.servers import ServerProcess, kill_processes

_BLOCKING_TRIGGER = """
    CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_sleep(600) FROM trajectories_trajectory WHERE id = NEW.trajectory_id AND external_id = 'poison';
        RETURN NEW;
    END $$;
    CREATE TRIGGER trap BEFORE INSERT ON memory_contribution FOR EACH ROW EXECUTE FUNCTION trap()
"""


def check_kill_recovery(cluster: Cluster, rounds: int) -> str:
    bank, rng = BankClient(cluster, "killed"), random.Random(0)
    with bank.generate_load():
        for number in range(rounds):
            worker = cluster.workers[number % 2]
            for node in (worker, cluster.web_servers[number % 2], cluster.broker, cluster.postgres):
                if node is worker:
                    _wait_for_open_write(cluster, worker)
                else:
                    time.sleep(rng.uniform(0.2, 1.5))
                node.kill()
                time.sleep(rng.uniform(0.2, 1))
                cluster.start()
    bank.wait_until_processed()
    bank.assert_runs_verified_once()
    cluster.workers[1].stop()
    control = BankClient(cluster, "calm")
    control.post_runs(sorted(bank.acknowledged))
    control.wait_until_processed()
    cluster.start()
    assert_true(
        bank.count_memories() == control.count_memories(),
        "The memories differ from those of one worker without faults.",
    )
    return (
        f"{4 * rounds} kills. {len(bank.acknowledged):,} runs acknowledged, each stored and verified once, in the same "
        f"{bank.count_memories().total()} memories as with one worker and no faults. By status (0 is no response), "
        f"posts: {dict(bank.posts)}, recalls: {dict(bank.recalls)}"
    )


def _wait_for_open_write(cluster: Cluster, worker: ServerProcess) -> None:
    """Returns while the worker is writing memories and has not committed."""
    open_write_sql = """SELECT FROM pg_stat_activity
        WHERE application_name = %s AND backend_xid IS NOT NULL AND strpos(query, 'memory_') > 0"""
    with psycopg.connect(cluster.database_url, autocommit=True) as connection:
        wait_until(
            lambda: connection.execute(open_write_sql, [worker.name]).rowcount, f"{worker.name} to work", interval=0.005
        )


def check_broker_loss_during_task(cluster: Cluster) -> str:
    """The only worker loses its broker before it can acknowledge: first Redis, then the queue in Postgres."""
    bank = BankClient(cluster, "unacknowledged")
    for worker in cluster.workers:
        worker.stop()
    brokers = [(cluster.broker, cluster.variables["BROKER_URL"]), (cluster.postgres, "")]
    for number, (broker, url) in enumerate(brokers, 100):
        only_worker = cluster.create_node(f"lone-{number}", "worker", "scheduler", BROKER_URL=url)
        only_worker.start()
        try:
            _kill_broker_during_task(bank, only_worker, broker, number)
        finally:
            only_worker.stop()
    cluster.start()
    bank.assert_runs_verified_once()
    return "On each broker, the worker lost it in the middle of a task and went on to the next."


def _kill_broker_during_task(bank: BankClient, worker: ServerProcess, broker: ServerProcess, number: int) -> None:
    cluster = bank.cluster
    with closing(psycopg.connect(cluster.database_url)) as lock_holder:
        lock_holder.execute("LOCK memory_contribution IN EXCLUSIVE MODE")
        bank.post_runs([number])
        wait_until(
            lambda: cluster.execute_sql("SELECT FROM pg_locks WHERE NOT granted"), "the worker to block on the lock"
        )
        broker.kill()
    # Celery logs either message first, depending on a race.
    wait_until(lambda: re.search("Couldn't ack|broker lost", worker.log_path.read_text()), "the worker to notice")
    cluster.broker.start()
    cluster.start_database()
    wait_until(
        lambda: cluster.web_servers[0].request("trajectories", bank.key, build_run(number + 10)).is_success, "a post"
    )
    bank.acknowledged.add(number + 10)
    bank.wait_until_processed(timeout=120)


def check_poison_run(cluster: Cluster) -> str:
    """A trigger blocks the worker that distils one run, and the workers are killed each time it blocks."""
    bank, web, kill_count = BankClient(cluster, "poisoned"), cluster.web_servers[0], 0
    cluster.execute_sql(_BLOCKING_TRIGGER)
    web.request("trajectories", bank.key, [build_run(100), build_run(101) | {"id": "poison"}, build_run(102)])

    def is_dead_lettered() -> bool:
        nonlocal kill_count
        for (backend,) in cluster.execute_sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"):
            kill_processes([process for worker in cluster.workers for process in worker.get_descendants()])
            cluster.execute_sql("SELECT pg_terminate_backend(%s, 5000)", backend)
            kill_count += 1
        return bool(web.request("bank", bank.key).json()["pending"] == 0)

    wait_until(is_dead_lettered, "the run to be dead-lettered", 400)
    cluster.execute_sql("DROP FUNCTION trap CASCADE")
    poison = web.request("trajectories/poison", bank.key).json()
    assert_true(
        poison["status"] == "review" and "worker stopped" in poison["reasons"][0],
        f"Unexpected state of the poison run: {poison}.",
    )
    verified = web.request("bank", bank.key).json()["trajectories"]["verified"]
    assert_true(verified == len(bank.acknowledged) + 2, "The other runs of the batch were not verified.")
    return f"Dead-lettered after {kill_count} worker kills, and the rest of its batch verified: {poison['reasons'][0]}"


def check_worker_outage(cluster: Cluster) -> str:
    bank = BankClient(cluster, "unattended")
    expected_notes = bank.recall_notes(cluster.web_servers[0])
    for node in (*cluster.workers, cluster.scheduler, cluster.broker):
        node.kill()
    assert_true(
        all(bank.recall_notes(web) == expected_notes for web in cluster.web_servers), "Recall changed or failed."
    )
    bank.post_runs([100, 101])
    assert_true(
        cluster.web_servers[0].request("bank", bank.key).json()["pending"] == 2, "Something processed the runs."
    )
    cluster.start()
    bank.wait_until_processed()
    bank.assert_runs_verified_once()
    return (
        f"With no worker, scheduler or broker, {len(expected_notes)} tasks got the same notes, and posted runs waited."
    )


def check_database_outage(cluster: Cluster) -> str:
    bank = BankClient(cluster, "absent")
    cluster.postgres.kill()
    web = cluster.web_servers[0]
    responses = [
        web.request("recall", bank.key, {"task": TASKS[0]}),
        web.request("trajectories", bank.key, build_run(100)),
    ]
    responses += [web.request("/readyz"), web.request("/", headers={"Cookie": "trodden_session=" + "a" * 32})]
    responses += [web.request("bank", bank.key) for _ in range(20)]
    durations = [response.elapsed.total_seconds() for response in responses]
    statuses = [(response.status_code, "Retry-After" in response.headers) for response in responses]
    assert_true(set(statuses) == {(503, True)}, f"Without a database, the responses were {statuses}.")
    assert_true(web.request("/livez").status_code == 200, "/livez did not return 200.")
    metrics = web.request("/metrics", cluster.variables["TRODDEN_METRICS_TOKEN"]).text
    assert_true("trodden_database_up 0.0" in metrics, "The metrics do not show the outage.")
    cluster.start_database()
    duration_summary = f"{statistics.median(durations) * 1000:.0f} ms at the median and {max(durations):.1f} s at most"
    return f"503 after {duration_summary}. Recall was back {_wait_for_recall(bank):.1f} s after Postgres."


def check_full_disk(cluster: Cluster) -> str:
    assert_true(cluster.disk.is_mount(), "Postgres has no file system of its own to fill. Mounting one needs root.")
    bank, filler = BankClient(cluster, "full"), cluster.disk / "filler"
    with bank.generate_load(interval=0.02):
        try:
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                while file.write(bytes(2**20)):
                    pass
            assert_true(shutil.disk_usage(cluster.disk).free < 2**16, "The disk is not full.")
            wait_until(lambda: min(bank.posts[503], bank.recalls[503]) >= 10, "posts and recalls to get 503")
        finally:
            filler.unlink()
        cluster.start_database()
        seconds = _wait_for_recall(bank)
    bank.wait_until_processed()
    bank.assert_runs_verified_once()
    return (
        f"Posts: {dict(bank.posts)}, recalls: {dict(bank.recalls)}. Recall was back {seconds:.1f} s after there was "
        "room, and every acknowledged run was verified."
    )


def _wait_for_recall(bank: BankClient) -> float:
    def is_serving() -> bool:
        return all(web.request("recall", bank.key, {"task": TASKS[0]}).status_code == 200 for web in web_servers)

    # Several requests per server, so that every process is likely to receive one.
    web_servers = bank.cluster.web_servers * 5
    return wait_until(is_serving, "recall to return")

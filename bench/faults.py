"""python -m bench.faults --postgres BIN_DIRECTORY [--rounds 20] [DRILL ...]"""

import argparse
import shutil
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from testkit.faults import changes, crashes, inputs
from testkit.faults.cluster import Cluster, run_cluster

DISK_MEGABYTES = 1500


def get_drills(rounds: int, examples: int) -> dict[str, Callable[[Cluster], str]]:
    return {
        "model": changes.check_model_change,
        "everywhere": changes.check_immediate_revocation,
        "counters": changes.check_shared_counters,
        "backup": changes.check_backup_restore,
        "stalled": inputs.check_stalled_uploads,
        "oversized": inputs.check_oversized_bodies,
        "no-workers": crashes.check_worker_outage,
        "no-database": crashes.check_database_outage,
        "full-disk": crashes.check_full_disk,
        "ack": crashes.check_broker_loss_during_task,
        "poison": crashes.check_poison_run,
        "kills": partial(crashes.check_kill_recovery, rounds=rounds),
        "schema": partial(inputs.check_schema_conformance, examples=examples),
        "logs": changes.check_logs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Run fault-injection drills on a multi-node installation.")
    parser.add_argument("--postgres", type=Path, required=True, help="the bin directory of a Postgres with pgvector")
    parser.add_argument("--rounds", type=int, default=20, help="rounds of kill -9 on all four kinds of server")
    parser.add_argument("--examples", type=int, default=100, help="examples per operation in the schema drill")
    parser.add_argument("--logs", type=Path, help="a directory to copy the servers' logs to")
    parser.add_argument("names", nargs="*", metavar="DRILL", help=f"(default: all) {', '.join(get_drills(0, 0))}")
    arguments = parser.parse_args()
    drills, failure_count = get_drills(arguments.rounds, arguments.examples), 0
    if unknown := set(arguments.names) - set(drills):
        parser.error(f"no such drill: {', '.join(unknown)}")
    # Raise KeyboardInterrupt on SIGTERM, so that the servers are stopped and the disk is unmounted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with run_cluster(arguments.postgres.resolve(), DISK_MEGABYTES) as cluster:
        for name in arguments.names or drills:
            try:
                print(f"{name}: {drills[name](cluster)}", flush=True)
            except AssertionError as failure:
                print(f"{name} FAILED: {failure}", flush=True)
                failure_count += 1
                cluster.start()
            finally:
                for log in cluster.directory.glob("*.log") if arguments.logs else ():
                    shutil.copy(log, arguments.logs)
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()

"""`up` and the commands behind a real PgBouncer, which is configured to support no prepared statements."""

import json
import os
import shutil
import signal
import subprocess

import psycopg
import pytest

from testkit.assertions import wait_until
from testkit.ports import reserve_port
from tests.support.installation import UpProcess

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or "pgbouncer"


def accepts_connections(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


@pytest.fixture
def start_pgbouncer(installation, tmp_path):
    """Returns a function that starts PgBouncer in a pool mode, and returns its DATABASE_URL."""
    processes = []

    def start(pool_mode):
        server = installation.postgres
        server.acquire()
        port = reserve_port()
        (tmp_path / "pgbouncer.ini").write_text(
            f"[databases]\ntrodden = host={server.socket_directory} port=5432 dbname=postgres user=trodden\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            # Round robin gives consecutive transactions different sessions, as a busy pooler does.
            f"pool_mode = {pool_mode}\nserver_round_robin = 1\nmin_pool_size = 3\n"
            + ("user = nobody\n" if server.account else "")
        )
        processes.append(subprocess.Popen([PGBOUNCER, "--quiet", tmp_path / "pgbouncer.ini"]))
        url = f"postgres://trodden@127.0.0.1:{port}/trodden"
        wait_until(lambda: accepts_connections(url))
        return url

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_up_ingests_and_recalls_in_transaction_mode(installation, start_pgbouncer, tmp_path):
    url = start_pgbouncer("transaction")
    up = UpProcess(installation, DATABASE_URL=url)
    request_body = up.curl[up.curl.index("-d") + 1]
    # More than the five uses after which psycopg would prepare a statement.
    for index in range(8):
        status, body = up.request("/api/v1/recall", request_body)
        assert (status, json.loads(body)["reason"]) == (200, "matched")
        up.assert_processes_run(f"run-{index}")
    up.process.send_signal(signal.SIGTERM)
    assert up.process.communicate(timeout=60)[1] == ""

    evaluation = installation.run("evaluate", "--bank", "demo", DATABASE_URL=url)
    assert (evaluation.returncode, evaluation.stderr) == (0, "")

    backup = installation.run("backup", tmp_path / "backup", DATABASE_URL=url)
    assert "set DATABASE_URL to the Postgres server itself" in backup.stderr
    assert not (tmp_path / "backup").exists()


def test_a_backup_is_written_in_session_mode(installation, start_pgbouncer, tmp_path):
    backup = installation.run("backup", tmp_path / "backup", DATABASE_URL=start_pgbouncer("session"))
    assert (backup.returncode, backup.stderr) == (0, "")
    assert (tmp_path / "backup" / "database.dump").stat().st_size > 10_000

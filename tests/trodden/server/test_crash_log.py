"""When the embedded Postgres crashes, commands and `up` print the cause from its log."""

import os
import signal

import psycopg

from testkit.assertions import wait_until
from testkit.ports import reserve_port
from tests.support.installation import UpProcess


def open_connection(server):
    return psycopg.connect(host=str(server.socket_directory), user="trodden", dbname="postgres", autocommit=True)


def test_a_crash_while_the_database_is_prepared_is_reported_with_its_signal(installation):
    installation.postgres.acquire()
    with open_connection(installation.postgres) as connection:
        # Holding the schema lock keeps the session of `up` waiting until it gets the signal.
        connection.execute("SELECT pg_advisory_lock(hashtext('trodden.migrate'))")
        process = installation.start("up", "--port", reserve_port())
        blocked_sessions = "SELECT pid FROM pg_locks WHERE NOT granted"
        wait_until(lambda: connection.execute(blocked_sessions).rowcount)
        os.kill(connection.execute(blocked_sessions).fetchone()[0], signal.SIGILL)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 1
    assert "was terminated by signal 4: Illegal instruction" in errors
    assert str(installation.postgres.log_path) in errors
    assert "Traceback" not in errors


def test_a_crash_while_serving_is_logged_once_and_service_resumes(installation):
    up = UpProcess(installation)
    with open_connection(installation.postgres) as connection:
        os.kill(connection.info.backend_pid, signal.SIGSEGV)
    next(line for line in up.process.stderr if "was terminated by signal 11" in line)
    wait_until(lambda: up.request("/healthz")[0] == 200)
    up.process.terminate()
    assert "signal 11" not in up.process.stderr.read()

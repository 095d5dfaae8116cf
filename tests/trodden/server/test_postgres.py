import os
import signal
import stat
import time

import psycopg
import pytest
from django.conf import settings

from trodden.server.postgres import DatabaseUnavailableError

KEY_COMMAND = ("key", "--bank", "shop", "--role", "agent")


def count_keys(server):
    with psycopg.connect(host=str(server.socket_directory), user="trodden", dbname="postgres") as connection:
        return connection.execute("SELECT count(*) FROM banks_key").fetchone()[0]


def test_concurrent_first_commands_succeed_and_leave_no_server_running(installation):
    processes = [installation.start(*KEY_COMMAND) for _ in range(3)]
    results = [process.communicate(timeout=120) for process in processes]
    assert [(output[:4], errors) for output, errors in results] == [("trd_", "")] * 3
    assert not installation.postgres.is_running()
    assert [stat.S_IMODE(directory.stat().st_mode) for directory in (installation.parent, installation.home)] == [
        0o700
    ] * 2
    installation.postgres.acquire()
    assert count_keys(installation.postgres) == 3


def test_data_survives_a_killed_server_whose_pid_still_exists(installation):
    server = installation.postgres
    server.acquire()
    installation.run(*KEY_COMMAND)
    assert server.is_running()
    os.kill(server.process.pid, signal.SIGKILL)  # Left a zombie, so the pid still exists.
    while server.is_running():
        time.sleep(0.02)
    assert installation.run(*KEY_COMMAND).returncode == 0
    assert count_keys(server) == 2


def test_a_socket_directory_accessible_to_other_users_is_rejected(installation):
    installation.postgres.socket_directory.mkdir()
    installation.postgres.socket_directory.chmod(0o755)
    with pytest.raises(DatabaseUnavailableError, match="not a private directory"):
        installation.postgres.acquire()
    installation.postgres.release()


@pytest.mark.parametrize("arguments", [["check"], ["key", "--help"], ["inspect", os.devnull]])
def test_commands_that_need_no_database_start_none(installation, arguments):
    installation.run(*arguments)
    assert installation.home.exists()
    assert not installation.postgres.directory.exists()


def test_database_url_replaces_the_embedded_server(installation, transactional_db):
    url = f"postgres://trodden@/postgres?host={settings.DATABASES['default']['HOST']}"
    assert installation.run(*KEY_COMMAND, DATABASE_URL=url).stdout.startswith("trd_")
    assert not installation.postgres.directory.exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TRODDEN_MAX_RUN_BYTES", "64MB"),
        ("TRODDEN_WEB_WORKERS", "0"),
        ("TRODDEN_DEBUG", "maybe"),
        ("TRODDEN_DIGEST_KEY", "hunter2"),
        ("DATABASE_URL", "mysql://user:hunter2@localhost/db"),
        ("DATABASE_URL", "postgres://user:hunter2@localhost:port/db"),
        ("BROKER_URL", "localhost"),
    ],
)
def test_a_malformed_setting_is_named_in_one_line(installation, name, value):
    result = installation.run("check", **{name: value})
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith(f"Error: {name} ")
    assert "hunter2" not in line

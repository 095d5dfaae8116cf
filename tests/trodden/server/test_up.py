"""`up` as a user runs it: real processes, sockets and signals."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from testkit.assertions import wait_until
from testkit.ports import reserve_port
from testkit.servers import RedisServer, is_listening
from tests.support.installation import UpProcess


def test_up_starts_recovers_from_crashes_and_stops_cleanly(installation):
    first = UpProcess(installation)
    assert re.search(r"as admin, password \w{24}", first.output)
    answer = json.loads(subprocess.run(first.curl, capture_output=True, check=True).stdout)
    assert answer["note"]["workflow"][-1]["tool"] == "renew_loan"
    for path in ("/healthz", "/sign-in", "/api/docs", "/api/schema", "/static/admin/css/base.css"):
        assert first.request(path)[0] == 200
    assert first.request("/api/v1/trajectories", b" " * (65 * 1024 * 1024))[0] == 413
    assert first.request("/api/v1/trajectories", b"never finished", **{"Content-Length": "999999999"})[0] == 413

    second = installation.run("up", "--port", reserve_port())
    assert second.returncode == 1
    assert f"at http://127.0.0.1:{first.port}" in second.stderr

    os.kill(int((installation.postgres.data_directory / "postmaster.pid").read_text().split()[0]), signal.SIGKILL)
    wait_until(lambda: "The database stopped" in first.process.stderr.readline(), "the crash to be logged")
    wait_until(lambda: first.request("/healthz")[0] == 200, "the database to restart")
    first.assert_processes_run("after-a-database-crash")

    first.stop(signal.SIGKILL)
    restarted = UpProcess(installation, first.port)
    assert "as admin" not in restarted.output
    assert restarted.curl == first.curl
    assert restarted.stop(signal.SIGTERM) == ""
    assert restarted.process.returncode == 0
    assert not is_listening(restarted.port)
    assert not installation.postgres.is_running()


@pytest.fixture
def redis_url(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server.url


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_redis_works_as_the_broker(installation, redis_url):
    up = UpProcess(installation, BROKER_URL=redis_url)
    up.assert_processes_run("through-redis")
    assert up.stop(signal.SIGINT) == ""
    assert up.process.returncode == 0


def test_a_port_in_use_is_reported_before_anything_starts(installation):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        port = listener.getsockname()[1]
        result = installation.run("up", "--port", port)
    assert result.returncode == 1
    assert f"Port {port} is already in use" in result.stderr
    assert not installation.postgres.directory.exists()

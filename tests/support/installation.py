"""A Trodden installation in a temporary directory, and its `up` process."""

import json
import re
import shlex
from contextlib import closing
from http.client import HTTPConnection

import pytest

import testkit.installation
from testkit.assertions import wait_until
from testkit.ports import reserve_port
from trodden.demo.seed import generate_sample_runs


class PrivateInstallation(testkit.installation.Installation):
    """A new TRODDEN_HOME whose path contains spaces, under a directory with mode 0700."""

    def __init__(self, directory, **variables):
        parent = directory / "private directory"
        parent.mkdir(mode=0o700)
        super().__init__(parent / "trodden home", TRODDEN_WEB_WORKERS="1", **variables)


class UpProcess:
    """Starts `manage.py up`, and waits until it prints its example curl command."""

    def __init__(self, installation, port=None, **variables):
        self.port = port or reserve_port()
        self.process = installation.start("up", "--port", self.port, **variables)
        self.output = ""
        while "curl " not in self.output:
            line = self.process.stdout.readline()
            assert line, self.process.stderr.read()
            self.output += line
        self.curl = shlex.split(self.output.splitlines()[-1])
        self.key = re.search(r"Bearer (\w+)", self.output)[1]

    def request(self, path, body=None, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(
                "POST" if body else "GET", path, body, {"Authorization": f"Bearer {self.key}", **headers}
            )
            response = connection.getresponse()
            return response.status, response.read()

    def assert_processes_run(self, run_id):
        # An iterator body is sent with chunked encoding and no Content-Length.
        body = iter([json.dumps({**generate_sample_runs()[0], "id": run_id}).encode()])
        status, _ = self.request("/api/v1/trajectories", body)
        assert status == 202
        wait_until(lambda: json.loads(self.request(f"/api/v1/trajectories/{run_id}")[1])["status"] != "pending", run_id)

    def stop(self, signal_number):
        self.process.send_signal(signal_number)
        # The pipes close only after every child process of `up` has exited.
        return self.process.communicate(timeout=60)[1]


@pytest.fixture
def installation(tmp_path):
    with closing(PrivateInstallation(tmp_path)) as installation:
        yield installation

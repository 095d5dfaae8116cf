"""Opens each fixture of release 0.1.0 with the current code, and runs `up` on it."""

import json
import os
import pwd
import socket
import tarfile
import time
from pathlib import Path

import httpx
import psycopg
import pytest

from memory.compiler_version import COMPILER_VERSION
from tests.support.installation import PrivateInstallation
from trodden.server import postgres

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "v1"
TIMEOUT_SECONDS = 120


class UpgradedServer:
    """`source` is "database", "backup" or "export"."""

    def __init__(self, installation, source, compiler_version):
        self.installation, self.source, self.compiler_version = installation, source, compiler_version
        self.manifest = json.loads((FIXTURE_DIRECTORY / "manifest.json").read_text())
        self.api_keys = dict(self.manifest["api_keys"])
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=f"{self.url}/api/v1/", timeout=TIMEOUT_SECONDS, trust_env=False)

    def start(self):
        if self.source == "database":
            self._extract_home()
        elif self.source == "backup":
            self.run_command("restore", FIXTURE_DIRECTORY / "backup")
        else:
            self.run_command("ingest", FIXTURE_DIRECTORY / "export.jsonl.gz", "--bank", "shop")
            # An export contains no API key secrets.
            self.api_keys["curator"] = self.run_command("key", "--bank", "shop", "--role", "curator").strip()
        process = self.installation.start("up", "--port", self.port)
        while "Trodden is running" not in (line := process.stdout.readline()):
            assert line, process.stderr.read()
        self.wait_until_idle()

    def _extract_home(self):
        with tarfile.open(FIXTURE_DIRECTORY / "home.tar.xz") as archive:
            archive.extractall(self.installation.home, filter="data")
        data_directory = self.installation.home / "postgres" / "data"
        data_directory.chmod(0o700)
        if os.geteuid() == 0:
            account = pwd.getpwnam("nobody")
            for path in (data_directory, *data_directory.rglob("*")):
                os.chown(path, account.pw_uid, account.pw_gid)

    def run_command(self, *arguments):
        result = self.installation.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def request(self, method, path, body=None, key="curator"):
        return self.client.request(method, path, json=body, headers={"Authorization": f"Bearer {self.api_keys[key]}"})

    def get(self, path):
        return self.request("GET", path).raise_for_status().json()

    def post(self, path, body=None, key="curator"):
        return self.request("POST", path, body, key).raise_for_status().json()

    def execute_sql(self, statement, *parameters):
        """Query data that no public interface returns."""
        database = postgres.get_connection_settings(self.installation.home)
        with psycopg.connect(host=database["HOST"], user=database["USER"], dbname=database["NAME"]) as connection:
            return connection.execute(statement, parameters).fetchall()

    def wait_until_idle(self):
        """Wait until the current compiler version has processed every run."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        outdated_sql = "SELECT FROM memory_derivation WHERE compiler_version < %s"
        while self.get("bank")["pending"] or self.execute_sql(outdated_sql, self.compiler_version):
            assert time.monotonic() < deadline, f"Runs are still pending or outdated after {TIMEOUT_SECONDS} seconds."
            time.sleep(0.2)


@pytest.fixture(scope="module", params=["database", "backup", "export", "database-changed", "export-changed"])
def upgraded_server(request, tmp_path_factory):
    """A parameter that ends in "-changed" opens the fixture with a compiler that changes every id."""
    source, _, compiler = request.param.partition("-")
    variables = {"DJANGO_SETTINGS_MODULE": "tests.release.changed_compiler_settings"} if compiler else {}
    installation = PrivateInstallation(tmp_path_factory.mktemp(request.param), **variables)
    server = UpgradedServer(installation, source, COMPILER_VERSION + bool(compiler))
    try:
        server.start()
        yield server
    finally:
        server.client.close()
        installation.close()

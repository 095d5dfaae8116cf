"""Runs this checkout's `manage.py` in subprocesses, with a TRODDEN_HOME of its own."""

import os
import subprocess
import sys
from pathlib import Path

from testkit.assertions import assert_true
from testkit.ports import reserve_port
from testkit.servers import WebServer
from trodden.server import postgres

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
COMMAND_TIMEOUT_SECONDS = 300


def build_manage_command(*arguments: object) -> list[str]:
    return [sys.executable, str(REPOSITORY_ROOT / "manage.py"), *map(str, arguments)]


class Installation:
    """Commands run in the parent directory of `home`, which must exist. `variables` extend their environment."""

    def __init__(self, home: Path, **variables: str) -> None:
        self.home, self.parent = home, home.parent
        self.environment = {**os.environ, "TRODDEN_HOME": str(home), **variables}
        self.postgres = postgres.EmbeddedPostgres(home)
        self.processes: list[subprocess.Popen[str]] = []

    def start(self, *arguments: object, **variables: str) -> subprocess.Popen[str]:
        """Starts a command with its output piped."""
        process = subprocess.Popen(
            build_manage_command(*arguments),
            env=self.environment | variables,
            cwd=self.parent,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def run(self, *arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
        process = self.start(*arguments, **variables)
        stdout, stderr = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def check_output(self, *arguments: object, **variables: str) -> str:
        result = self.run(*arguments, **variables)
        assert_true(result.returncode == 0, f"{arguments[0]} exited with {result.returncode}: {result.stderr}")
        return result.stdout.strip()

    def create_key(self, bank: str, role: str = "curator", *options: str) -> str:
        return self.check_output("key", f"--bank={bank}", f"--role={role}", *options)

    def create_web_server(self, *options: str) -> WebServer:
        """`up` with `options` on a reserved port, not yet started. Its log is beside `home`."""
        port = reserve_port()
        command = build_manage_command("up", *options, f"--port={port}")
        return WebServer(self.home.name, self.parent, command, port, env=dict(self.environment))

    def close(self) -> None:
        """Stops the commands that still run, and the embedded Postgres if a killed command left it running."""
        for process in self.processes:
            if process.poll() is None:
                process.terminate()
                process.communicate(timeout=60)
        if self.postgres.directory.exists() and self.postgres.is_running():
            self.postgres.acquire()
            self.postgres.release()

"""Postgres, Redis, two web servers, two workers and a scheduler, each a process that can be killed."""

import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg.abc import QueryNoTemplate

from testkit.assertions import wait_until
from testkit.installation import Installation, build_manage_command
from testkit.ports import reserve_port
from testkit.servers import RedisServer, ServerProcess, WebServer

# Postgres refuses to run as root.
_POSTGRES_USER: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}


class Cluster:
    def __init__(self, directory: Path, postgres_bin: Path) -> None:
        self.directory, self.disk = directory, directory / "disk"
        port = reserve_port()
        options = [f"--port={port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--jit=off"]
        command = [str(postgres_bin / "postgres"), "-D", str(self.disk / "data"), *options]
        self.postgres = ServerProcess("postgres", directory, command, **_POSTGRES_USER)
        self.database_url = f"postgres://trodden@127.0.0.1:{port}/postgres"
        self.broker = RedisServer(directory)
        self.variables = {
            "DATABASE_URL": self.database_url,
            "BROKER_URL": self.broker.url,
            **{f"TRODDEN_{name}": secrets.token_hex(32) for name in ("SECRET_KEY", "DIGEST_KEY", "METRICS_TOKEN")},
            "TRODDEN_UPLOAD_TIMEOUT": "2",
            "TRODDEN_LOG_FORMAT": "json",
            "TRODDEN_LOG_LEVEL": "info",
            "TRODDEN_WEB_WORKERS": os.environ.get("TRODDEN_WEB_WORKERS", "2"),
            "TRODDEN_MODEL_DIR": os.environ.get("TRODDEN_MODEL_DIR", str(directory / "models")),
        }
        self.admin = self._create_installation("admin")
        self.web_servers = [self.create_web_server(f"web-{number}") for number in (1, 2)]
        self.workers = [self.create_node(f"worker-{number}", "worker") for number in (1, 2)]
        self.scheduler = self.create_node("scheduler", "scheduler")
        self.nodes = [*self.web_servers, *self.workers, self.scheduler]

    def _create_installation(self, name: str, **variables: str) -> Installation:
        return Installation(self.directory / name, **self.variables | {"PGAPPNAME": name} | variables)

    def create_node(self, name: str, *services: str, **variables: str) -> ServerProcess:
        environment = self._create_installation(name, **variables).environment
        return ServerProcess(name, self.directory, build_manage_command("up", "--only", *services), env=environment)

    def create_web_server(self, name: str, **variables: str) -> WebServer:
        return self._create_installation(name, **variables).create_web_server("--only", "web")

    def execute_sql(self, statement: QueryNoTemplate, *parameters: object) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description is not None else []

    def start_database(self) -> None:
        """Restarts Postgres each time it exits, as a service manager would, until it accepts queries."""

        def try_query() -> bool:
            self.postgres.start()
            try:
                return bool(self.execute_sql("SELECT 1"))
            except psycopg.OperationalError:
                return False

        wait_until(try_query, "Postgres")

    def start(self) -> None:
        """Starts every process that is not running."""
        self.broker.start()
        self.start_database()
        for node in self.nodes:
            node.start()
        wait_until(lambda: all(server.is_ready() for server in self.web_servers), "the web servers")


@contextmanager
def run_cluster(postgres_bin: Path, disk_megabytes: int = 0) -> Iterator[Cluster]:
    """With `disk_megabytes`, Postgres gets a tmpfs of that size, if this user may mount one."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trodden-faults-")))
        directory.chmod(0o711)
        cluster = Cluster(directory, postgres_bin)
        cluster.disk.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", f"size={disk_megabytes}m", "tmpfs", str(cluster.disk)]
        if disk_megabytes and subprocess.run(mount, capture_output=True, check=False).returncode == 0:
            stack.callback(subprocess.run, ["umount", str(cluster.disk)], check=True)
        if _POSTGRES_USER:
            shutil.chown(cluster.disk, **_POSTGRES_USER)
        initdb = [str(postgres_bin / "initdb"), "-D", str(cluster.disk / "data"), "-U", "trodden", "-A", "trust"]
        subprocess.run(
            [*initdb, "-E", "UTF8", "--locale=C"], cwd="/", capture_output=True, check=True, **_POSTGRES_USER
        )
        for node in [cluster.postgres, cluster.broker, *cluster.nodes]:
            stack.callback(node.stop)
        stack.callback(cluster.admin.close)
        cluster.start()
        yield cluster

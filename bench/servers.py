"""Trodden and its peers as benchmark targets, each with default settings."""

import os
import subprocess
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import psycopg
from psycopg.conninfo import make_conninfo

from bench.load import BankEndpoint
from testkit.installation import REPOSITORY_ROOT, Installation
from testkit.ports import reserve_port
from testkit.servers import TcpServer
from trodden.server import postgres

CACHE_DIRECTORY = platformdirs.user_cache_path("trodden")
_PEER_VARIABLES = {
    "MEM0_TELEMETRY": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "LANGSMITH_TRACING": "false",
    "PYTHONWARNINGS": "ignore",
}


class BenchInstallation(Installation):
    """`with trodden.server:` runs `up`."""

    def __init__(self, home: Path) -> None:
        model_directory = Path(os.environ.get("TRODDEN_MODEL_DIR", CACHE_DIRECTORY / "models"))
        super().__init__(home.resolve(), TRODDEN_MODEL_DIR=str(model_directory.resolve()))
        self.parent.mkdir(parents=True, exist_ok=True)
        self.server = self.create_web_server()

    def create_endpoint(self, bank: str) -> BankEndpoint:
        return BankEndpoint(self.server.port, self.create_key(bank, "harness"))

    def get_conninfo(self, database: str = postgres.DATABASE) -> str:
        return make_conninfo(host=str(postgres.get_socket_directory(self.home)), user=postgres.ROLE, dbname=database)

    def measure_web_worker_megabytes(self) -> tuple[float, float]:
        """RSS and USS of the web worker with the largest RSS."""
        granian = next(process for process in self.server.get_descendants() if "granian" in process.cmdline())
        usages = [process.memory_full_info() for process in granian.children(recursive=True)]
        largest = max(usages, key=lambda usage: usage.rss)
        return largest.rss / 1e6, largest.uss / 1e6


@contextmanager
def run_peer(name: str, trodden: BenchInstallation) -> Iterator[int]:
    """Yields the peer's port. It gets a database of its own in the Postgres of `trodden`."""
    with psycopg.connect(trodden.get_conninfo(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    port, script = reserve_port(), REPOSITORY_ROOT / "bench/peer.py"
    command = [str(_install_peers()), "-P", str(script), name, str(port), trodden.get_conninfo(name)]
    environment = os.environ | _PEER_VARIABLES | {"MEM0_DIR": str(trodden.home / name)}
    with TcpServer(name, trodden.parent, command, port, env=environment):
        yield port


def _install_peers() -> Path:
    """Returns the interpreter of the peers' virtual environment."""
    directory = CACHE_DIRECTORY / "peers"
    python, stamp = directory / "bin/python", directory / "installed"
    if not stamp.exists():
        venv.create(directory, with_pip=True)
        requirements = REPOSITORY_ROOT / "bench/peers.txt"
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
        stamp.touch()
    return python

import os
import shutil
from pathlib import Path

import pytest

from testkit.faults.cluster import run_cluster
from trodden.server import postgres


@pytest.fixture(scope="module")
def cluster():
    """A cluster that runs the bundled Postgres binaries."""
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    package_directory = Path(str(postgres.PACKAGE.locate_file("")))
    package_directory = postgres._ensure_world_executable(package_directory) if os.geteuid() == 0 else package_directory
    with run_cluster(package_directory / postgres.INSTALL_DIRECTORY / "bin", disk_megabytes=400) as running_cluster:
        yield running_cluster

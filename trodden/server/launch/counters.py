"""The directory in which a web server's processes share their metrics and rate limit buckets."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

# Writing to a memory-mapped file on a full disk raises SIGBUS, so tmpfs is preferred.
_SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
_PREFIX = "trodden-counters-"


@contextmanager
def create_counters_directory() -> Iterator[Path]:
    # The symlink lets the next start clean up after kill -9.
    link = settings.HOME / "counters"
    _remove_counters_directory(link)
    link.symlink_to(
        tempfile.mkdtemp(prefix=_PREFIX, dir=_SHARED_MEMORY_DIRECTORY if _SHARED_MEMORY_DIRECTORY.is_dir() else None)
    )
    try:
        yield link.readlink()
    finally:
        _remove_counters_directory(link)


def _remove_counters_directory(link: Path) -> None:
    if link.is_symlink() and link.readlink().name.startswith(_PREFIX):
        shutil.rmtree(link.readlink(), ignore_errors=True)
    link.unlink(missing_ok=True)

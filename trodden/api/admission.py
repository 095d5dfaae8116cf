"""Admission control: rejects a request that exceeds a rate or backlog limit, or arrives during a database outage."""

import fcntl
import math
import os
import struct
import tempfile
import threading
import time
from functools import cache
from pathlib import Path
from typing import IO

import psycopg
from cachetools import TTLCache, cached
from django.conf import settings
from django.db import OperationalError, connection

from banks.models import Key
from trajectories.models import Status, Trace, Trajectory
from trodden.api.errors import UNAVAILABLE_MESSAGE, ApiError

BURST_SECONDS = 10
BACKLOG_CACHE_SECONDS = 2
_TIMESTAMP = struct.Struct("d")
# flock excludes other processes, but not other threads of this process.
_bucket_lock = threading.Lock()
_database_down = threading.Event()
_probe_lock = threading.Lock()


def enforce_rate_limit(key: Key) -> None:
    """Apply a token bucket, stored as the time at which it is full again. A web server's processes share the file."""
    rate = key.rate_limit or settings.RATE_LIMIT
    if not rate:
        return
    refill_seconds, descriptor, offset = 60 / rate, _open_bucket_file().fileno(), key.pk * _TIMESTAMP.size
    with _bucket_lock:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            now = time.monotonic()
            (full_at,) = _TIMESTAMP.unpack(os.pread(descriptor, _TIMESTAMP.size, offset).ljust(_TIMESTAMP.size, b"\0"))
            delay = full_at - now - max(0, BURST_SECONDS - refill_seconds)
            if delay > 0:
                raise ApiError(429, f"The key's limit is {rate:,} requests a minute.", retry_after=math.ceil(delay))
            os.pwrite(descriptor, _TIMESTAMP.pack(max(full_at, now) + refill_seconds), offset)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)


@cache
def _open_bucket_file() -> IO[bytes]:
    if not settings.COUNTERS_DIR:
        return tempfile.TemporaryFile()
    path = Path(settings.COUNTERS_DIR, "rates")
    path.touch()
    return path.open("r+b")


def enforce_backlog_limit(key: Key) -> None:
    if _is_backlog_full(key.bank_id, settings.MAX_BACKLOG):
        detail = f"The bank's backlog has reached the limit of {settings.MAX_BACKLOG:,} queued runs. Retry later."
        raise ApiError(503, detail, retry_after=30)


# Not in BankState: counting scans the whole backlog, and a stored counter would serialize a bank's writers.
@cached(TTLCache(10_000, ttl=BACKLOG_CACHE_SECONDS), lock=threading.Lock())
def _is_backlog_full(bank_id: int, max_backlog: int) -> bool:
    runs = Trajectory.objects.current().filter(bank=bank_id, status=Status.PENDING)
    traces = Trace.objects.filter(key__bank=bank_id, due_at__isnull=False)
    return runs.count() + traces.count() >= max_backlog


def ensure_connection() -> None:
    """Act as a circuit breaker: after a pool timeout, raise 503 immediately until a probe connection succeeds."""
    if _database_down.is_set():
        _probe_database()
    try:
        connection.ensure_connection()
    except OperationalError:
        _database_down.set()
        raise


def _probe_database() -> None:
    if not _probe_lock.acquire(blocking=False):
        raise ApiError(503, UNAVAILABLE_MESSAGE)
    try:
        psycopg.connect(settings.DATABASE_CONNINFO).close()
        # Otherwise the pool discovers its dead connections one at a time, with exponential backoff.
        connection.pool.drain()  # type: ignore[attr-defined]
        _database_down.clear()
    except psycopg.OperationalError:
        raise ApiError(503, UNAVAILABLE_MESSAGE) from None
    finally:
        _probe_lock.release()

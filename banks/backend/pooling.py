"""Detects a pooler, such as PgBouncer in transaction mode, that shares server sessions between its clients."""

from functools import cache

import psycopg
from django.conf import settings

_SAMPLE_COUNT = 10


@cache
def uses_transaction_pooling() -> bool:
    """True if two client connections do not each keep one server session of their own."""
    if not settings.DATABASE_URL:
        return False
    with open_connection() as first, open_connection() as second:
        # Each client queries twice in a row, so that a round-robin pool cannot pair each with one session.
        samples = [(client, _get_session_pid(client)) for client in [first, first, second, second] * _SAMPLE_COUNT]
    return len(set(samples)) != 2 or len({pid for _, pid in samples}) != 2


def open_connection() -> psycopg.Connection:
    """Open a connection outside Django's pool. It prepares no statements, so it works behind any pooler."""
    return psycopg.connect(settings.DATABASE_CONNINFO, autocommit=True, prepare_threshold=None)


def _get_session_pid(client: psycopg.Connection) -> int:
    [(pid,)] = client.execute("SELECT pg_backend_pid()").fetchall()
    return int(pid)

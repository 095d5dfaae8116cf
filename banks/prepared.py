"""Prepared statements for the queries of every recall, whose planning time exceeds their execution time."""

from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from django.db import connection
from psycopg.pq import Format

from banks.backend.pooling import uses_transaction_pooling


def fetch_prepared(sql: str, params: Sequence[Any] | Mapping[str, Any], *, binary: bool = False) -> list[Any]:
    """Executes `sql`, preparing it on its second use. Django's cursors bind on the client, so they cannot prepare."""
    connection.ensure_connection()
    # A prepared statement belongs to one server session.
    connection.connection.prepare_threshold = None if uses_transaction_pooling() else 1
    raw_cursor: Any = psycopg.Cursor(connection.connection)
    raw_cursor.format = Format.BINARY if binary else Format.TEXT
    if connection.queries_logged:  # Django's debug cursor cannot log the text of a prepared statement
        connection.queries_log.append({"sql": sql.strip(), "time": "0"})
    with connection.make_cursor(raw_cursor) as cursor:
        cursor.execute(sql, params)
        return list(cursor.fetchall())

"""Searches every table of the test database."""

from compression import zstd
from contextlib import suppress

from django.db import connection


def iter_stored_values():
    """Yields ("table.column", value as text) for every cell, after decompressing zstd values."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT schemaname, tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information_)'")
        for schema, table in cursor.fetchall():
            cursor.execute(f'SELECT * FROM "{schema}"."{table}"')
            for row in cursor.fetchall():
                for column, value in zip(cursor.description, row, strict=True):
                    if isinstance(value, bytes):
                        with suppress(zstd.ZstdError):
                            value = zstd.decompress(value)
                        value = value.decode(errors="replace")
                    yield f"{table}.{column.name}", str(value)


def find_columns_containing(text):
    return {column for column, value in iter_stored_values() if text in value.lower()}

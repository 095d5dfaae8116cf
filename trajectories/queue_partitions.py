"""Finds the banks or keys that have due rows in a queue, at a cost that does not depend on their backlogs."""

from datetime import datetime

from django.db import connection

from trajectories.models import Queued

# A loose scan of the partial index on (column, due_at), because DISTINCT would read every queued row.
_DUE_PARTITIONS_SQL = """
    WITH RECURSIVE partition(id) AS (
        SELECT 0::bigint UNION ALL
        SELECT (
            SELECT {column} FROM {table} WHERE due_at IS NOT NULL AND {column} > partition.id
            ORDER BY {column}, due_at LIMIT 1
        ) FROM partition WHERE id IS NOT NULL
    )
    SELECT partition.id FROM partition, LATERAL (
        SELECT due_at FROM {table} WHERE {column} = partition.id AND due_at BETWEEN %s AND %s ORDER BY due_at LIMIT 1
    ) oldest ORDER BY oldest.due_at
"""


def list_due_partitions(model: type[Queued], column: str, earliest: datetime, latest: datetime) -> list[int]:
    """Returns the values of `column` that have a row with `due_at` in the range, ordered by their oldest such row."""
    with connection.cursor() as cursor:
        cursor.execute(_DUE_PARTITIONS_SQL.format(table=model._meta.db_table, column=column), [earliest, latest])
        return [partition_id for (partition_id,) in cursor.fetchall()]

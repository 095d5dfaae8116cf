"""Database bytes per stored object, including indexes: `python -m bench.sizes`, on a populated TRODDEN_HOME."""

import argparse
import os

import django
import psycopg
from django.conf import settings

from trodden import database

# Per object kind: the table whose rows are counted, and a pattern for the tables whose sizes are summed.
KINDS = {
    "run": ("trajectories_trajectory", "trajectories_%"),
    "verified procedure": ("memory_contribution", "memory_(contribution|oldvalue|hint|sighting)%"),
    "memory": ("memory_memory", "memory_memory"),
    "vector": ("memory_vector", "memory_(vector|rereading)"),
    "logged recall": ("reuse_recall", "reuse_(recall|objection)"),
    "reported outcome": ("reuse_report", "reuse_(report|use)"),
}
_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE relname SIMILAR TO %s"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "trodden.settings")
    django.setup()
    database.start_server()
    with psycopg.connect(settings.DATABASE_CONNINFO) as connection:
        for kind, (count_table, table_pattern) in KINDS.items():
            [(row_count,)] = connection.execute(f"SELECT count(*) FROM {count_table}".encode())
            [(size,)] = connection.execute(_BYTES, [table_pattern])
            print(f"{kind:<20}{row_count:>12,} rows{size / max(row_count, 1) / 1000:>10.2f} KB each")
        [(mean,)] = connection.execute("SELECT coalesce(avg(size), 0) FROM trajectories_trajectory")
        print(f"A run holds {mean / 1000:.1f} KB before compression.")


if __name__ == "__main__":
    main()

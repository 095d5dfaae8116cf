"""Kombu's pgmq transport without prepared statements, which a pooler in transaction mode may not support."""

from django.conf import settings
from kombu.transport import pgmq
from pgmq import PGMQueue
from psycopg_pool import ConnectionPool


class Transport(pgmq.Transport):
    def _create_pgmq_client(self) -> PGMQueue:
        options = settings.CELERY_BROKER_TRANSPORT_OPTIONS
        pool = ConnectionPool(
            options["conn_string"],
            min_size=1,
            max_size=options["pool_size"],
            timeout=options["pool_timeout"],
            kwargs={"prepare_threshold": None},
            open=True,
        )
        return PGMQueue(pool=pool, vt=options["visibility_timeout"], init_extension=False)

    def close_connection(self, connection: object) -> None:
        # The client closes only a pool that it created itself.
        pool = self._pgmq_client.pool if self._pgmq_client else None
        try:
            super().close_connection(connection)
        finally:
            if pool is not None:
                pool.close()

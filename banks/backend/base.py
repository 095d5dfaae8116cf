"""Django's Postgres backend, adapted to keep no session state behind a pooler in transaction mode."""

from typing import Any

from django.db.backends.postgresql import base

from banks.backend.pooling import uses_transaction_pooling


class DatabaseWrapper(base.DatabaseWrapper):
    def chunked_cursor(self) -> Any:
        # Outside a transaction, a server-side cursor belongs to a session that the next FETCH may not get.
        if not self.in_atomic_block and uses_transaction_pooling():
            return self.cursor()
        return super().chunked_cursor()

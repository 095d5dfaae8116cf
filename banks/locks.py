"""Transaction-level advisory locks per bank. Routine work takes the shared lock, a curator's change the exclusive."""

from enum import IntEnum

from django.db import connection


class BankLock(IntEnum):
    MOVES = 7101
    ERASURES = 7102


def acquire_bank_lock(lock: BankLock, bank_id: int, *, exclusive: bool = False) -> None:
    function = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {function}(%s::int, %s::int)", [lock.value, bank_id])

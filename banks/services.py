import hashlib
import secrets
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from banks.models import Bank, Key, Member, Role
from banks.prepared import fetch_prepared

ADMIN_USERNAME = "admin"
KEY_PREFIX = "trd_"
# Updating `last_used` on every request would turn each read into a write.
LAST_USED_PRECISION = timedelta(minutes=1)

# Every API request runs this query, and the ORM takes longer to build it than Postgres takes to execute it.
KEY_COLUMNS, BANK_COLUMNS = ([field.attname for field in model._meta.fields] for model in (Key, Bank))
ACTIVE_KEY_SQL = f"""
    SELECT k.{", k.".join(KEY_COLUMNS)}, b.{", b.".join(BANK_COLUMNS)}{{extra_columns}}
    FROM banks_key k JOIN banks_bank b ON b.id = k.bank_id
    WHERE k.digest = %s AND k.revoked IS NULL
"""


def ensure_bank(*, name: str) -> Bank:
    """Gets or creates the bank called `name`. Raises ValidationError if `name` is invalid."""
    Bank(name=name).clean_fields()
    return Bank.objects.get_or_create(name=name)[0]


def create_key(*, bank: Bank, role: str, name: str = "", rate_limit: int | None = None) -> tuple[Key, str]:
    """Returns a new key and its secret, which is stored only as a digest."""
    secret = KEY_PREFIX + secrets.token_hex(24)
    key = Key(
        bank=bank, role=Role(role), name=name, prefix=secret[:12], digest=_hash_secret(secret), rate_limit=rate_limit
    )
    key.clean_fields(exclude=["last_used", "revoked"])
    key.save()
    return key, secret


def revoke_key(*, key: Key) -> None:
    Key.objects.filter(pk=key.pk, revoked=None).update(revoked=timezone.now())


def authenticate_key(*, secret: str) -> Key | None:
    """Returns the active key for `secret`, with its bank loaded. Not cached, so that revocation is immediate."""
    result = fetch_active_key(secret=secret)
    return result[0] if result else None


def fetch_active_key(*, secret: str, extra_columns: Sequence[str] = ()) -> tuple[Key, Sequence[Any]] | None:
    """Like `authenticate_key`, plus the values of `extra_columns`, which are SQL expressions over `banks_bank b`."""
    sql = ACTIVE_KEY_SQL.format(extra_columns="".join(f", {column}" for column in extra_columns))
    row = next(iter(fetch_prepared(sql, [_hash_secret(secret)])), None)
    if row is None:
        return None
    bank_start, extra_start = len(KEY_COLUMNS), len(KEY_COLUMNS) + len(BANK_COLUMNS)
    key = Key.from_db(connection.alias, KEY_COLUMNS, row[:bank_start])
    key.bank = Bank.from_db(connection.alias, BANK_COLUMNS, row[bank_start:extra_start])
    now = timezone.now()
    if key.last_used is None or now - key.last_used > LAST_USED_PRECISION:
        Key.objects.filter(pk=key.pk).update(last_used=now)
    return key, row[extra_start:]


def create_administrator() -> str:
    """Creates the superuser `ADMIN_USERNAME` and returns its random password."""
    password = secrets.token_hex(12)
    User.objects.create_superuser(ADMIN_USERNAME, password=password)
    return password


def get_user_banks(*, user: User, role: Member.Role = Member.Role.VIEWER) -> QuerySet[Bank]:
    """Returns the banks in which `user` has at least `role`. A superuser is an owner of every bank."""
    if user.is_superuser:
        return Bank.objects.all()
    sufficient_roles = Member.Role.values[Member.Role.values.index(role) :]
    return Bank.objects.filter(members__user=user, members__role__in=sufficient_roles)


def _hash_secret(secret: str) -> str:
    # A secret has 192 random bits, so a salt or a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()

"""The bank state that a recall needs, read as one row on every request so that changes apply immediately."""

from typing import Any, NamedTuple

from banks.models import Bank, Key
from banks.prepared import fetch_prepared
from banks.services import fetch_active_key
from memory.embeddings.indexing import MODEL_RANGE_SQL
from reuse.experiments.group_assignment import ExperimentPolicy

# Each listed scope costs one index probe.
MAX_HINT_SCOPES = 16

# SQL expressions over `banks_bank b`.
_COLUMNS = (
    "coalesce((SELECT control_share FROM reuse_trial WHERE bank_id = b.id), 0)",
    "coalesce((SELECT shadow FROM reuse_trial WHERE bank_id = b.id), false)",
    "b.erasures",
    MODEL_RANGE_SQL,
    # With xmin, since erasing a value rewrites versions in place.
    "(SELECT md5(string_agg(id || ':' || xmin, ',' ORDER BY id)) FROM reuse_playbook WHERE bank_id = b.id)",
    # A loose index scan: DISTINCT would read every hint.
    f"""ARRAY(
        WITH RECURSIVE scopes(scope) AS (
            (SELECT scope FROM memory_hint WHERE bank_id = b.id AND text <> '' ORDER BY scope LIMIT 1)
            UNION ALL
            SELECT (
                SELECT scope FROM memory_hint WHERE bank_id = b.id AND text <> '' AND scope > previous.scope
                ORDER BY scope LIMIT 1
            ) FROM scopes previous WHERE previous.scope IS NOT NULL
        )
        SELECT scope FROM scopes WHERE scope IS NOT NULL LIMIT {MAX_HINT_SCOPES}
    )""",
)
_STATE_SQL = f"SELECT {', '.join(_COLUMNS)} FROM banks_bank b WHERE b.id = %s"


class BankState(NamedTuple):
    policy: ExperimentPolicy
    erasure_count: int
    # The argument of `select_serving_model`.
    model_range: list[str]
    # None if the bank has no playbook.
    playbook_revision: str | None
    # The first MAX_HINT_SCOPES scopes that have hints.
    hint_scopes: list[str]

    def may_have_hints(self, scope: str) -> bool:
        is_truncated = len(self.hint_scopes) == MAX_HINT_SCOPES
        return is_truncated or "" in self.hint_scopes or scope in self.hint_scopes


def load_bank_state(*, bank_id: int) -> BankState:
    """Load the state without a key, for pages and commands. Raises Bank.DoesNotExist."""
    rows = fetch_prepared(_STATE_SQL, [bank_id])
    if not rows:
        raise Bank.DoesNotExist(f"No bank has id {bank_id}.")
    return _parse_row(*rows[0])


def authenticate_with_state(*, secret: str) -> tuple[Key, BankState] | None:
    """Return the active key with `secret` and its bank's state, using one query."""
    result = fetch_active_key(secret=secret, extra_columns=_COLUMNS)
    if result is None:
        return None
    key, values = result
    return key, _parse_row(*values)


def _parse_row(control_share: float, shadow: bool, *values: Any) -> BankState:
    return BankState(ExperimentPolicy(control_share, shadow), *values)

"""Writes a recall to the log."""

from typing import NamedTuple

from django.db import connection

from banks.prepared import fetch_prepared
from reuse.feedback.posterior import Posterior
from reuse.models import Recall

_FIELDS = Recall._meta.fields
# The insert also returns the source memories' outcome counts and the key's own runs, which saves two round trips.
_LOG_SQL = f"""
    WITH logged AS (
        INSERT INTO reuse_recall ({", ".join(str(field.column) for field in _FIELDS)})
        VALUES ({", ".join(["%s"] * len(_FIELDS))})
    )
    SELECT commit_mode, memory_id::text, successes, failures, ARRAY(
        SELECT run_id FROM unnest(%s::text[]) run_id WHERE %s = (
            SELECT key_id FROM trajectories_trajectory WHERE bank_id = %s AND external_id = run_id AND NOT superseded
        )
    )
    FROM set_config('synchronous_commit', %s, true) commit_mode LEFT JOIN reuse_record ON memory_id = ANY(%s::uuid[])
"""


class SourceDetails(NamedTuple):
    # By memory id, for the memories that have a Record.
    posteriors: dict[str, Posterior]
    own_run_ids: list[str]


def insert_recall(recall: Recall, run_ids: list[str]) -> SourceDetails:
    """Insert `recall`. `own_run_ids` of the result are the `run_ids` that were submitted with the recall's key."""
    values = [field.get_db_prep_save(field.pre_save(recall, add=True), connection) for field in _FIELDS]
    # Asynchronous commit avoids waiting for fsync. A Postgres crash can lose only the most recent recalls.
    commit_mode = "on" if connection.in_atomic_block else "off"
    rows = fetch_prepared(_LOG_SQL, [*values, run_ids, recall.key_id, recall.bank_id, commit_mode, recall.memories])
    posteriors = {memory: Posterior(successes, failures) for _, memory, successes, failures, _ in rows if memory}
    return SourceDetails(posteriors, rows[0][-1])

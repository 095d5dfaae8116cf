"""Opaque references to runs. A run's id may be personal, so a note cites the reference instead."""

import hashlib
import hmac
import re

from django.conf import settings
from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from trajectories.models import Trajectory, TrajectoryQuerySet
from trajectories.serialization import sanitize_for_storage

_PREFIX = "ref-"
_DIGEST_LENGTH = 20
_REFERENCE = re.compile(rf"{_PREFIX}([0-9a-f]{{{_DIGEST_LENGTH}}})")
_MATCH_SQL = "starts_with(encode(sha256(%s || convert_to(external_id, 'UTF8')), 'hex'), %s)"


def compute_run_reference(bank_id: int, external_id: str) -> str:
    """The same for every version of a run. It is keyed, so a guess at `external_id` cannot be tested against it."""
    digest = hashlib.sha256(_derive_bank_key(bank_id) + external_id.encode()).hexdigest()
    return _PREFIX + digest[:_DIGEST_LENGTH]


def find_cited_run(runs: TrajectoryQuerySet, bank_id: int, citation: str) -> Trajectory:
    """The latest of `runs` whose id or reference is `citation`. Raises Trajectory.DoesNotExist."""
    matching_runs = runs.filter(bank=bank_id, external_id=sanitize_for_storage(citation))
    if (match := _REFERENCE.fullmatch(citation)) and not matching_runs.exists():
        condition = RawSQL(_MATCH_SQL, [_derive_bank_key(bank_id), match[1]], BooleanField())
        matching_runs = runs.filter(condition, bank=bank_id)
    return matching_runs.latest("pk")


def _derive_bank_key(bank_id: int) -> bytes:
    return hmac.digest(settings.DIGEST_KEY, f"run reference {bank_id}".encode(), "sha256")

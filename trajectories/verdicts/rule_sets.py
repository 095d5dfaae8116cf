"""Stores versions of a bank's rules, and dry-runs rules against stored runs."""

from collections.abc import Sequence

import msgspec
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from msgspec import Struct

from banks.errors import VersionConflictError
from banks.models import Bank
from trajectories.models import RuleSet, Status, Trajectory
from trajectories.verification.rules import Rule, iter_findings
from trajectories.verification.run_classification import ClassifiedRun

MAX_DRY_RUN_COUNT = 1000
_MAX_DRY_RUN_BYTES = 100_000_000
_MAX_EXAMPLES = 5


class Breach(Struct):
    run: str
    status: str
    message: str
    steps: list[int]


class RuleTrial(Struct):
    """Run counts for one rule: `broken` violate it, `verified` of those are verified, `evidenced` gain evidence."""

    name: str
    broken: int = 0
    verified: int = 0
    evidenced: int = 0
    examples: list[Breach] = []


class Trial(Struct):
    runs: int
    rules: list[RuleTrial]


def list_versions(*, bank: Bank) -> QuerySet[RuleSet]:
    """Returns the rule sets newest first. The first is active."""
    return RuleSet.objects.filter(bank=bank).order_by("-version")


def get_active_version(*, bank: Bank) -> int:
    return list_versions(bank=bank).values_list("version", flat=True).first() or 0


def dry_run_rules(*, bank: Bank, rules: Sequence[Rule]) -> Trial:
    """Evaluates `rules` on the bank's newest runs without writing anything."""
    trial = Trial(0, [RuleTrial(rule.name) for rule in rules])
    total_bytes = 0
    newest = Trajectory.objects.current().with_payload().filter(bank=bank).order_by("-pk")[:MAX_DRY_RUN_COUNT]
    for trajectory in newest.iterator(chunk_size=50):
        classified = ClassifiedRun(trajectory.run)
        for rule, result in zip(rules, trial.rules, strict=True):
            for finding in iter_findings(classified, [rule]):
                if finding.severity == "evidence":
                    result.evidenced += 1
                    continue
                result.broken += 1
                if trajectory.status == Status.VERIFIED:
                    result.verified += 1
                if len(result.examples) < _MAX_EXAMPLES:
                    result.examples.append(
                        Breach(trajectory.external_id, trajectory.status, finding.message, finding.steps)
                    )
        trial.runs += 1
        total_bytes += trajectory.size
        if total_bytes > _MAX_DRY_RUN_BYTES:
            break
    return trial


def save_rules(*, bank: Bank, rules: Sequence[Rule], author: str, expected_version: int) -> RuleSet:
    """Saves `rules` as the next version. It applies to new runs; `services.recheck_runs` applies it to stored runs.

    `expected_version` is the version that the curator edited, or 0. Raises VersionConflictError if it is not active.
    """
    conflict_error = VersionConflictError(
        f"Version {expected_version} of the rules is not the one in force. Reload the rules before saving."
    )
    if expected_version != get_active_version(bank=bank):
        raise conflict_error
    try:
        with transaction.atomic():
            source = msgspec.to_builtins(rules)
            return RuleSet.objects.create(bank=bank, version=expected_version + 1, source=source, author=author[:200])
    except IntegrityError:
        raise conflict_error from None

"""Detects staleness from a memory's outcomes."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from curation.staleness.reasons import StalenessFault
from memory.models import Contribution, Memory
from reuse.experiments.intervals import estimate_difference, estimate_proportion
from reuse.feedback.counters import ADHERENT_VALUES, get_attributed_outcome
from reuse.feedback.posterior import PROBATION_OUTCOME_COUNT, Posterior
from reuse.models import Record, Report

_SIGNIFICANCE_LEVEL = 0.01
_MIN_STREAK_LENGTH = 5
_MAX_STREAK_LENGTH = 12
_MIN_OUTCOMES_PER_ARM = 10
_MIN_BYPASSES = 5


def detect_failure_streak(record: Record, reports: Sequence[Report]) -> StalenessFault | None:
    """A streak of failures that is improbable given the earlier `record`. `reports` are newest first."""
    attributed_reports = (report for report in reports if get_attributed_outcome(report) is not None)
    streak = list(takewhile(lambda report: not get_attributed_outcome(report), attributed_reports))
    streak_length = len(streak)
    prior = Posterior(record.successes, max(record.failures - streak_length, 0))
    fails_probation = prior.probation and streak_length >= PROBATION_OUTCOME_COUNT
    is_significant = (
        streak_length >= _MIN_STREAK_LENGTH and prior.compute_failure_probability(streak_length) < _SIGNIFICANCE_LEVEL
    )
    if fails_probation or is_significant or streak_length >= _MAX_STREAK_LENGTH:
        return StalenessFault(
            "failures", {"count": streak_length, "recalls": [report.pk for report in streak[:_MAX_STREAK_LENGTH]]}
        )
    return None


def detect_negative_effect(record: Record, reports: Sequence[Report]) -> StalenessFault | None:
    """The control group outperforms the note. The confidence level is high because every outcome retests it."""
    served = estimate_proportion(record.treated_successes, record.treated_failures)
    withheld = estimate_proportion(record.control_successes, record.control_failures)
    effect = estimate_difference([(served, withheld)], confidence=0.999)
    if effect and effect.high < 0 and min(served.size, withheld.size, len(reports)) >= _MIN_OUTCOMES_PER_ARM:
        evidence = {"with_note": served.mean, "without_note": withheld.mean, "outcomes": served.size + withheld.size}
        return StalenessFault("harmful", evidence)
    return None


def detect_replacement(memory: Memory, reports: Sequence[Report]) -> StalenessFault | None:
    """Since the last adherent success, runs served the note have repeatedly succeeded with one newer memory."""
    successes = (report for report in reports if report.success and report.adherence and report.trusted)
    bypasses = [
        report.trajectory_id
        for report in takewhile(lambda success: success.adherence not in ADHERENT_VALUES, successes)
    ]
    if memory.pinned or len(bypasses) < _MIN_BYPASSES:
        return None
    newer_memories = Memory.objects.served().filter(created__gt=memory.created, scope=memory.scope, private_to=None)
    contributions = Contribution.objects.filter(trajectory__in=bypasses, memory__in=newer_memories)
    pairs = list(contributions.order_by("-trajectory_id").values_list("memory_id", "trajectory__external_id"))
    for successor_id, count in Counter(successor_id for successor_id, _ in pairs).most_common(1):
        if count >= _MIN_BYPASSES:
            runs = [run for memory_id, run in pairs if memory_id == successor_id][:_MIN_BYPASSES]
            return StalenessFault("replaced", {"memory": str(successor_id), "runs": runs})
    return None

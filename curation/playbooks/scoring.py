"""Scores playbooks per task, and tests a gain for significance."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from curation.playbooks.replay import ViolationDetector
from curation.playbooks.report import ScoreComparison
from curation.playbooks.splitting import TaskCase, flatten_runs
from reuse.notes.playbook_rules import PlaybookRule, merge_rules

_PERMUTATION_COUNT = 20_000


class PlaybookScorer(Protocol):
    is_replay: bool

    def compute_scores(self, rules: Sequence[PlaybookRule], cases: Sequence[TaskCase]) -> list[float]:
        """One score per case. Their mean is the playbook's score."""

    def compute_regression_scores(self, rules: Sequence[PlaybookRule], cases: Sequence[TaskCase]) -> list[float]:
        """One score per case. An edit that lowers any of them is rejected."""


class ReplayScorer:
    """Youden's J: the fraction of failed runs that violate a rule, minus the fraction of successful runs that do.

    Flagging runs at random scores 0, whatever the failure rate.
    """

    is_replay = True

    def compute_scores(self, rules: Sequence[PlaybookRule], cases: Sequence[TaskCase]) -> list[float]:
        detector, runs = ViolationDetector(rules), flatten_runs(cases)
        flagged = np.array([detector.has_violation(run) for run in runs], float)
        failed = np.array([not run.success for run in runs], float)
        if not runs or not failed.var():
            return [0.0] * len(cases)
        # J is the regression slope of `flagged` on `failed`, so it decomposes into one term per run.
        terms = (flagged - flagged.mean()) * (failed - failed.mean()) / failed.var() * len(cases) / len(runs)
        case_indexes = np.repeat(range(len(cases)), [len(case.runs) for case in cases])
        return [float(score) for score in np.bincount(case_indexes, terms, len(cases))]

    def compute_regression_scores(self, rules: Sequence[PlaybookRule], cases: Sequence[TaskCase]) -> list[float]:
        """Per case, the number of successful runs that violate no rule."""
        detector = ViolationDetector(rules)
        return [sum(1 for run in case.runs if run.success and not detector.has_violation(run)) for case in cases]


class ScoreCache:
    """Calls `scorer` once per playbook and list of cases. `inherited` rules are merged into every playbook."""

    def __init__(self, scorer: PlaybookScorer, inherited: Sequence[PlaybookRule]) -> None:
        self.scorer, self.inherited = scorer, inherited
        self._scores: dict[object, list[float]] = {}

    def get_scores(
        self, rules: Sequence[PlaybookRule], cases: Sequence[TaskCase], *, regression: bool = False
    ) -> list[float]:
        key = (frozenset(rule.key for rule in rules), id(cases), regression)
        if key not in self._scores:
            compute_scores = self.scorer.compute_regression_scores if regression else self.scorer.compute_scores
            self._scores[key] = compute_scores(merge_rules(self.inherited, rules), cases) if cases else []
        return self._scores[key]

    def get_mean_score(self, rules: Sequence[PlaybookRule], cases: Sequence[TaskCase]) -> float:
        return float(np.mean(self.get_scores(rules, cases)))

    def compare_playbooks(
        self, before: Sequence[PlaybookRule], after: Sequence[PlaybookRule], cases: Sequence[TaskCase]
    ) -> ScoreComparison:
        gains = np.subtract(self.get_scores(after, cases), self.get_scores(before, cases))
        return ScoreComparison(
            self.get_mean_score(before, cases), self.get_mean_score(after, cases), compute_p_value(list(gains))
        )

    def count_regressions(
        self, before: Sequence[PlaybookRule], after: Sequence[PlaybookRule], cases: Sequence[TaskCase]
    ) -> int:
        old_scores, new_scores = (self.get_scores(rules, cases, regression=True) for rules in (before, after))
        return int(np.less(new_scores, old_scores).sum())


def compute_p_value(gains: Sequence[float]) -> float:
    """One-sided sign-flip permutation test of the sum of the per-task `gains`."""
    nonzero_gains = np.array([gain for gain in gains if abs(gain) > 1e-9])
    flip_masks = np.random.default_rng(0).integers(2, size=(_PERMUTATION_COUNT, len(nonzero_gains)), dtype=bool)
    # A permuted sum is at least the observed sum exactly when the flipped gains sum to at most 0.
    return float((np.count_nonzero(flip_masks @ nonzero_gains <= 1e-9) + 1) / (_PERMUTATION_COUNT + 1))

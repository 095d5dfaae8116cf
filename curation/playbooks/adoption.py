"""The statistical test that accepts or rejects an edit."""

from collections.abc import Sequence

from curation.playbooks.replay import compute_violation_stats
from curation.playbooks.report import SIGNIFICANCE_LEVEL, EditResult, PlaybookEdit, ScoreComparison
from curation.playbooks.scoring import ScoreCache
from curation.playbooks.splitting import TaskSplit
from reuse.notes.playbook_rules import PlaybookRule


class AdoptionTest:
    """Uses the training, regression and validation cases, and never the test split."""

    def __init__(self, score_cache: ScoreCache, split: TaskSplit) -> None:
        self._score_cache = score_cache
        self._training, self._validation, self._regression = split.training, split.validation, split.regression
        self._rejection_count = 0

    @property
    def significance_level(self) -> float:
        """Alpha spending: each validation rejection lowers the level, and all levels sum to SIGNIFICANCE_LEVEL."""
        return SIGNIFICANCE_LEVEL / ((self._rejection_count + 1) * (self._rejection_count + 2))

    def evaluate_edit(self, edit: PlaybookEdit, rules: Sequence[PlaybookRule], round_number: int) -> EditResult:
        edited_rules = edit.apply_to(rules)
        result = EditResult(edit=edit, state="rejected", reason="", round=round_number)
        result.training = self._score_cache.compare_playbooks(rules, edited_rules, self._training)
        if result.training.gain < 0:
            result.reason = "It loses on the training tasks."
        elif regression_count := self._score_cache.count_regressions(rules, edited_rules, self._regression):
            result.reason = f"It loses on {regression_count:,} of the curators' regression cases."
        else:
            result.validation = self._score_cache.compare_playbooks(rules, edited_rules, self._validation)
            if edit.new and edit.new.kind != "advice":
                result.tally = compute_violation_stats(edit.new, self._validation).counts
            self._test_significance(result, result.validation)
        return result

    def _test_significance(self, result: EditResult, comparison: ScoreComparison) -> None:
        gain, details = (
            comparison.gain,
            f"{comparison.formatted_p_value}, and the bar was {self.significance_level:.2g}",
        )
        if gain > 0 and comparison.p_value <= self.significance_level:
            result.state, result.reason = "accepted", f"It gains on validation beyond noise: {details}."
            return
        result.reason = (
            f"Its gain on validation is within noise: {details}." if gain > 0 else "It gains nothing on validation."
        )
        self._rejection_count += 1

"""Playbook edits and the search report, which is stored as JSON in `Improvement.report`."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from curation.playbooks.replay import ViolationCounts
from curation.playbooks.splitting import SplitSizes
from reuse.notes.playbook_rules import PlaybookRule

# Upper bound on the probability that one search accepts any useless edit.
SIGNIFICANCE_LEVEL = 0.05


class PlaybookEdit(Struct, frozen=True, omit_defaults=True):
    """With only `new` it adds a rule, with only `old` it deletes one, and with both it replaces one."""

    new: PlaybookRule | None = None
    old: PlaybookRule | None = None
    # The number of supporting training tasks. None for a curator's edit.
    tasks: int | None = None

    @property
    def key(self) -> tuple[object, object]:
        return self.old and self.old.key, self.new and self.new.key

    @property
    def verb(self) -> str:
        if not self.new:
            return "delete"
        return "replace" if self.old else "add"

    def apply_to(self, rules: Sequence[PlaybookRule]) -> list[PlaybookRule]:
        removed_keys = {rule.key for rule in (self.old, self.new) if rule}
        return [rule for rule in rules if rule.key not in removed_keys] + ([self.new] if self.new else [])


class ScoreComparison(Struct, frozen=True):
    """The mean scores of two playbooks on the same tasks, and the one-sided p-value of the gain."""

    before: float
    after: float
    p_value: float = field(name="chance")

    @property
    def gain(self) -> float:
        return round(self.after - self.before, 9)

    @property
    def formatted_p_value(self) -> str:
        return "p < 0.0001" if self.p_value < 0.0001 else f"p = {self.p_value:.2g}"


class EditResult(Struct, kw_only=True, omit_defaults=True):
    edit: PlaybookEdit
    # "dropped" comes from EditValidator, "accepted" and "rejected" from AdoptionTest. "suggested" awaits a curator.
    state: Literal["accepted", "rejected", "dropped", "pruned", "suggested"]
    reason: str
    # 0 for an edit that is tried before or after the rounds.
    round: int = 0
    training: ScoreComparison | None = None
    validation: ScoreComparison | None = None
    # The new rule's counts on the validation runs.
    tally: ViolationCounts | None = None


class LearningCurvePoint(Struct):
    """The playbook's scores after `scored` edits had been scored."""

    scored: int
    training: float
    validation: float


class SearchReport(Struct, kw_only=True):
    # False when an evaluator ran the agent.
    replayed: bool = True
    # The playbook version that the search started from.
    base: int = 0
    stage: str = "Waiting for a worker"
    progress: float = 0.0
    runs: int = 0
    tasks: SplitSizes = SplitSizes()
    regression_cases: int = 0
    tried: list[EditResult] = []
    curve: list[LearningCurvePoint] = []
    before: list[PlaybookRule] = []
    after: list[PlaybookRule] = []
    # Rules whose verification checks no longer predict failure.
    retired: list[PlaybookRule] = []
    test: ScoreComparison | None = None
    # The number of earlier searches in this scope that used the test split. Each reuse adds selection bias.
    earlier_tests: int = 0
    remarks: list[str] = []

    @property
    def has_changes(self) -> bool:
        return bool(self.retired or diff_rules(self.before, self.after))

    @property
    def method(self) -> str:
        if self.replayed:
            return "Scored by replay, which shows that a rule predicts failure, not that agents improve."
        return "Scored by an evaluator, which ran the agent with each playbook."

    @property
    def measure(self) -> str:
        return "Share of failures flagged minus share of successes flagged" if self.replayed else "Success rate"

    @property
    def verdict(self) -> str:
        if self.test is None:
            return ""
        if self.test.gain > 0 and self.test.p_value <= SIGNIFICANCE_LEVEL:
            return "The final test confirms the gain."
        return "The final test shows a loss." if self.test.gain < 0 else "The final test shows no gain beyond noise."


def diff_rules(before: Sequence[PlaybookRule], after: Sequence[PlaybookRule]) -> list[tuple[str, PlaybookRule]]:
    """("-", rule) for each removed rule, followed by ("+", rule) for each added rule."""
    old_keys, new_keys = {rule.key for rule in before}, {rule.key for rule in after}
    removed = [("-", rule) for rule in before if rule.key not in new_keys]
    added = [("+", rule) for rule in after if rule.key not in old_keys]
    return removed + added

"""Finds rules whose gain does not justify their tokens, and checks that no longer predict failure."""

from collections.abc import Sequence

from curation.playbooks.mining import MIN_VIOLATING_TASKS
from curation.playbooks.replay import compute_violation_stats
from curation.playbooks.report import EditResult, PlaybookEdit
from curation.playbooks.scoring import ScoreCache
from curation.playbooks.splitting import TaskCase, TaskSplit
from reuse.notes.playbook_rules import PlaybookRule
from reuse.notes.token_budget import estimate_tokens

# One percentage point per 200 tokens.
MIN_GAIN_PER_TOKEN = 0.01 / 200
# The failure rate of runs that violate a check must exceed that of compliant runs by this much.
_MIN_RISK_DIFFERENCE = 0.1


def evaluate_removal(
    rule: PlaybookRule, rules: Sequence[PlaybookRule], score_cache: ScoreCache, split: TaskSplit
) -> EditResult | None:
    """The result of pruning `rule` from `rules`, or None if it should be kept."""
    if not _has_enough_evidence(rule, score_cache, [*split.training, *split.validation]):
        return None
    edit = PlaybookEdit(old=rule)
    remaining_rules = edit.apply_to(rules)
    training = score_cache.compare_playbooks(rules, remaining_rules, split.training)
    validation = score_cache.compare_playbooks(rules, remaining_rules, split.validation)
    rule_gain, token_count = -min(training.gain, validation.gain), estimate_tokens(rule.text)
    if rule_gain >= MIN_GAIN_PER_TOKEN * token_count:
        return None
    if score_cache.count_regressions(rules, remaining_rules, split.regression):
        return None
    reason = f"It earns too little for its {token_count} tokens." if rule_gain > 0 else "It no longer helps."
    return EditResult(edit=edit, state="pruned", reason=reason, training=training, validation=validation)


def predicts_failure(rule: PlaybookRule, cases: Sequence[TaskCase]) -> bool:
    """Also true while fewer than MIN_VIOLATING_TASKS tasks violate `rule`."""
    stats = compute_violation_stats(rule, cases)
    if stats.violating_task_count < MIN_VIOLATING_TASKS:
        return True
    if stats.risk_difference:
        return stats.risk_difference.value >= _MIN_RISK_DIFFERENCE
    return stats.counts.broke_failed / stats.counts.broke >= _MIN_RISK_DIFFERENCE


def _has_enough_evidence(rule: PlaybookRule, score_cache: ScoreCache, cases: Sequence[TaskCase]) -> bool:
    if rule.family and not any(rule.family in run.tools for case in cases for run in case.runs):
        return False
    if not score_cache.scorer.is_replay:
        return True
    # Once agents follow a rule, no run violates it, and replay would score it as useless.
    return compute_violation_stats(rule, cases).violating_task_count >= MIN_VIOLATING_TASKS

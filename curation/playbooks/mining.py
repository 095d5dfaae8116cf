"""Mines edits from the differences between successful and failed training runs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from curation.playbooks.replay import (
    ViolationStats,
    compute_violation_stats,
    exclude_violating_runs,
    find_violation_step,
)
from curation.playbooks.report import PlaybookEdit
from curation.playbooks.run_summary import ObservedState, RunSummary
from curation.playbooks.splitting import TaskCase, flatten_runs
from curation.playbooks.user_corrections import are_similar
from memory.procedure import Evidence
from reuse.notes.playbook_rules import BASE_FAMILY, PlaybookRule, get_family_rules

_MAX_CANDIDATES = 400
_MAX_EVIDENCE = 3
_MAX_CORRECTIONS = 100
# An error rule applies only after the mistake, so a preventive rule with a similar score is preferred.
_ERROR_RULE_DISCOUNT = 0.8
# Tie-breaker for rules with equal scores, simplest kind first.
_KIND_PRIORITY = ("order", "before", "state", "once", "error")
_MIN_FAMILY_FRACTION = 0.75
# A family gets a waiver of a base rule if at most this fraction of its violating runs fail.
_MAX_WAIVER_FAILURE_RATE = 0.25
# A rule's effect is only estimated once runs of this many tasks have violated it.
MIN_VIOLATING_TASKS = 3


class RuleMiner:
    def __init__(self, training: Sequence[TaskCase]) -> None:
        self._training = training
        self._failures = [run for run in flatten_runs(training) if not run.success]
        self._families = sorted({tool for run in flatten_runs(training) for tool in run.write_tools})
        counts = Counter(
            rule
            for case in training
            for rule in {candidate for run in case.runs for candidate in _generate_candidates(run)}
        )
        rules_by_frequency = sorted(counts, key=lambda rule: (-counts[rule], rule.key))
        self._candidates = list(islice(filter(self._can_explain_failures, rules_by_frequency), _MAX_CANDIDATES))

    def propose_edits(
        self,
        rules: Sequence[PlaybookRule],
        inherited: Sequence[PlaybookRule],
        is_untried: Callable[[PlaybookEdit], bool],
    ) -> Iterator[PlaybookEdit]:
        """Yields the best edit first. Each new rule explains failures that the preceding rules do not."""
        yield from filter(is_untried, self._propose_repairs(rules, [*inherited, *rules]))
        active_rules = [*inherited, *rules]
        while edit := self._find_best_edit(self._candidates, active_rules, None, is_untried):
            yield edit
            active_rules = edit.apply_to(active_rules)

    def _propose_repairs(
        self, own_rules: Sequence[PlaybookRule], rules: Sequence[PlaybookRule]
    ) -> Iterator[PlaybookEdit]:
        for rule in own_rules:
            if rule.kind == "advice" or rule.waived:
                continue
            stats = compute_violation_stats(rule, self._training)
            is_ineffective = stats.risk_difference is not None and stats.risk_difference.value <= 0
            if is_ineffective and stats.violating_task_count >= MIN_VIOLATING_TASKS:
                yield PlaybookEdit(old=rule, tasks=stats.violating_task_count)
            elif replacement := self._find_replacement(rule, rules):
                yield replacement
        yield from self._propose_waivers(rules)

    def _find_replacement(self, old_rule: PlaybookRule, rules: Sequence[PlaybookRule]) -> PlaybookEdit | None:
        """Finds a rule that flags most of the failures that `old_rule` flags, and has a higher score."""
        failures = [run for run in self._failures if find_violation_step(old_rule, run)]

        def flags_most_failures(rule: PlaybookRule) -> bool:
            return 2 * sum(1 for run in failures if find_violation_step(rule, run)) > len(failures)

        candidates = [rule for rule in self._candidates if rule.family == old_rule.family and flags_most_failures(rule)]
        other_rules = PlaybookEdit(old=old_rule).apply_to(rules)
        best_edit = self._find_best_edit(candidates, other_rules, old_rule, lambda edit: True)
        if best_edit is None or best_edit.new is None:
            return None
        cases = exclude_violating_runs(other_rules, self._training)
        new_score = _compute_discounted_score(best_edit.new, compute_violation_stats(best_edit.new, cases))
        old_score = _compute_discounted_score(old_rule, compute_violation_stats(old_rule, cases))
        return best_edit if new_score > old_score else None

    def _propose_waivers(self, rules: Sequence[PlaybookRule]) -> Iterator[PlaybookEdit]:
        for family in self._families:
            for rule in get_family_rules(rules, family):
                if rule.family != BASE_FAMILY or rule.kind == "advice":
                    continue
                waiver = replace(rule, family=family, waived=True, evidence=())
                stats = compute_violation_stats(waiver, self._training)
                rarely_fails = stats.counts.broke_failed <= _MAX_WAIVER_FAILURE_RATE * stats.counts.broke
                if rarely_fails and stats.violating_task_count >= MIN_VIOLATING_TASKS:
                    yield PlaybookEdit(waiver, tasks=stats.violating_task_count)

    def _find_best_edit(
        self,
        candidates: Sequence[PlaybookRule],
        rules: Sequence[PlaybookRule],
        old_rule: PlaybookRule | None,
        is_untried: Callable[[PlaybookEdit], bool],
    ) -> PlaybookEdit | None:
        cases = exclude_violating_runs(rules, self._training)
        existing_subjects = {(rule.family, rule.subject) for rule in rules}
        eligible_rules = [
            rule
            for rule in candidates
            if (rule.family, rule.subject) not in existing_subjects and is_untried(PlaybookEdit(rule, old_rule))
        ]
        stats_by_rule = {
            rule: stats for rule in eligible_rules if (stats := compute_violation_stats(rule, cases)).score > 0
        }
        if not stats_by_rule:
            return None
        best_rule = max(stats_by_rule, key=lambda rule: _get_sort_key(rule, stats_by_rule[rule]))
        return PlaybookEdit(
            replace(best_rule, evidence=_collect_evidence(best_rule, cases)),
            old_rule,
            stats_by_rule[best_rule].failing_task_count,
        )

    def _can_explain_failures(self, rule: PlaybookRule) -> bool:
        """A family rule needs a violating failed run. A base rule must score in most families that violate it."""
        if rule.family != BASE_FAMILY:
            return any(find_violation_step(rule, run) for run in self._failures)
        family_stats = [
            compute_violation_stats(replace(rule, family=family), self._training) for family in self._families
        ]
        scoring_count = sum(1 for stats in family_stats if stats.score > 0)
        violating_count = sum(1 for stats in family_stats if stats.violating_task_count >= MIN_VIOLATING_TASKS)
        return scoring_count > 1 and scoring_count >= _MIN_FAMILY_FRACTION * violating_count


def propose_correction_edits(training: Sequence[TaskCase]) -> list[PlaybookEdit]:
    """One edit per group of similar user corrections, most frequent first, in a family that all its runs share."""
    groups: dict[str, dict[str, tuple[RunSummary, int]]] = defaultdict(dict)
    corrections = ((case, run, *correction) for case in training for run in case.runs for correction in run.corrections)
    for case, run, step, text in corrections:
        text = next((group_text for group_text in groups if are_similar(group_text, text)), text)
        if text in groups or len(groups) < _MAX_CORRECTIONS:
            groups[text].setdefault(case.task, (run, step))
    edits = []
    for text, by_task in sorted(groups.items(), key=lambda pair: -len(pair[1])):
        shared_tools = set.intersection(*(set(run.write_tools) for run, _ in by_task.values()))
        evidence = tuple(Evidence(run.id, step) for run, step in by_task.values())[:_MAX_EVIDENCE]
        rule = PlaybookRule(
            text=text, family=min(shared_tools, default=BASE_FAMILY), source="correction", evidence=evidence
        )
        edits.append(PlaybookEdit(rule, tasks=len(by_task)))
    return edits


def _compute_discounted_score(rule: PlaybookRule, stats: ViolationStats) -> float:
    return stats.score * (_ERROR_RULE_DISCOUNT if rule.kind == "error" else 1)


def _get_sort_key(rule: PlaybookRule, stats: ViolationStats) -> tuple[float, ...]:
    """Rules supported by only one task rank lowest, because EditValidator drops them."""
    return (
        stats.failing_task_count > 1,
        _compute_discounted_score(rule, stats),
        -_KIND_PRIORITY.index(rule.kind),
        bool(rule.remedy),
    )


def _collect_evidence(rule: PlaybookRule, cases: Sequence[TaskCase]) -> tuple[Evidence, ...]:
    failures = ([run for run in case.runs if not run.success and find_violation_step(rule, run)] for case in cases)
    return tuple(
        Evidence(runs[0].id, find_violation_step(rule, runs[0]))
        for runs in islice(filter(None, failures), _MAX_EVIDENCE)
    )


def _generate_candidates(run: RunSummary) -> Iterator[PlaybookRule]:
    """Rules that require what a successful `run` did, or forbid what a failed `run` did."""
    for tool in run.write_tools:
        usage = run.tools[tool]
        for error_quote, step in usage.errors.items():
            yield _build_error_rule(tool, error_quote, _find_remedy(run, tool, step))
        if not run.success:
            yield PlaybookRule(kind="once", family=tool, text=f"Call {tool} once only: gather all that it needs first.")
            yield from (_build_state_rule(tool, state, "") for state in usage.states)
            continue
        for other_tool in run.tools:
            if run.has_succeeded_before(other_tool, usage.first_step):
                yield PlaybookRule(
                    kind="before", family=tool, other=other_tool, text=f"Call {other_tool} before {tool}."
                )
                if run.tools[other_tool].is_write:
                    text = f"When a task needs both, call {other_tool} before {tool}."
                    yield PlaybookRule(kind="order", family=tool, other=other_tool, text=text)
                    yield from (_build_state_rule(tool, state, other_tool) for state in usage.states)
                else:
                    yield PlaybookRule(
                        kind="before", other=other_tool, text=f"Call {other_tool} before you change anything."
                    )


def _find_remedy(run: RunSummary, tool: str, error_step: int) -> str:
    """The last write tool that succeeded between `error_step` and the next success of `tool`, or ""."""
    recovery_step = next((step for step in run.tools[tool].success_steps if step > error_step), 0)
    intervening_writes = [
        (step, other_tool)
        for other_tool in run.write_tools
        for step in run.tools[other_tool].success_steps
        if error_step < step < recovery_step
    ]
    return max(intervening_writes, default=(0, ""))[1]


def _build_error_rule(tool: str, error_quote: str, remedy: str) -> PlaybookRule:
    text = (
        f'If {tool} fails with "{error_quote}", call {remedy} and try again.'
        if remedy
        else f'{tool} often fails with "{error_quote}"; rule that out before you call it.'
    )
    return PlaybookRule(kind="error", family=tool, shown=error_quote, remedy=remedy, text=text)


def _build_state_rule(tool: str, state: ObservedState, remedy: str) -> PlaybookRule:
    action = f"call {remedy} before {tool}" if remedy else f"do not call {tool} for that record"
    text = f'If {state.tool} shows {state.path} "{state.value}", {action}.'
    return PlaybookRule(
        kind="state", family=tool, other=state.tool, path=state.path, shown=state.value, remedy=remedy, text=text
    )

"""Replays rules against stored runs, to measure how violations correlate with failure."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from curation.playbooks.run_summary import ObservedState, RunSummary
from curation.playbooks.splitting import TaskCase
from reuse.experiments.intervals import IntervalEstimate, estimate_difference, estimate_proportion
from reuse.notes.playbook_rules import BASE_FAMILY, PlaybookRule, get_family_rules

# With this many tasks that have both violating and compliant runs, the estimate is stratified by task.
_MIN_PAIRED_TASKS = 3
# Only used to rank proposals. AdoptionTest decides on them.
_CONFIDENCE = 0.8


class ViolationCounts(Struct):
    """Counts of violating (`broke`) and compliant (`kept`) runs, on the tasks that a rule applies to."""

    broke: int = 0
    broke_failed: int = 0
    kept: int = 0
    kept_failed: int = 0


class ViolationStats(Struct):
    counts: ViolationCounts
    # Failure rate of violating runs minus that of compliant runs. None unless both exist.
    risk_difference: IntervalEstimate | None
    # Tasks with a violating run, and tasks with a violating run that failed.
    violating_task_count: int
    failing_task_count: int

    @property
    def score(self) -> float:
        """A lower bound on the failures that compliance would have prevented, times the squared precision."""
        if not self.risk_difference:
            return 0.0
        # The precision accounts for tasks whose runs all violate the rule and succeed, which stratification omits.
        return self.risk_difference.low * self.counts.broke_failed * (self.counts.broke_failed / self.counts.broke) ** 2


def find_violation_step(rule: PlaybookRule, run: RunSummary) -> int:
    """The step at which `run` violates `rule`, or 0."""
    tools = run.write_tools if rule.family == BASE_FAMILY else [rule.family]
    return next((step for tool in tools if (step := find_tool_violation_step(rule, tool, run))), 0)


def find_tool_violation_step(rule: PlaybookRule, tool: str, run: RunSummary) -> int:
    usage = run.tools.get(tool)
    if usage is None or tool == rule.other:
        return 0
    match rule.kind:
        case "before":
            is_violated = not run.has_succeeded_before(rule.other, usage.first_step)
        case "order":
            is_violated = rule.other in run.tools and not run.has_succeeded_before(rule.other, usage.first_step)
        case "state":
            was_observed = ObservedState(rule.other, rule.path, rule.shown) in usage.states
            is_violated = was_observed and not run.has_succeeded_before(rule.remedy, usage.first_step)
        case "once":
            return usage.success_steps[1] if len(usage.success_steps) > 1 else 0
        case "error":
            error_step, remedy = usage.errors.get(rule.shown, 0), run.tools.get(rule.remedy)
            return 0 if remedy and any(step > error_step for step in remedy.success_steps) else error_step
        case "advice":
            is_violated = False
    return usage.first_step if is_violated else 0


class ViolationDetector:
    """Checks whether a run violates any of `rules`."""

    def __init__(self, rules: Sequence[PlaybookRule]) -> None:
        self._rules = rules
        self._rules_by_tool: dict[str, list[PlaybookRule]] = {}

    def has_violation(self, run: RunSummary) -> bool:
        return any(
            find_tool_violation_step(rule, tool, run) for tool in run.write_tools for rule in self._get_rules(tool)
        )

    def _get_rules(self, tool: str) -> list[PlaybookRule]:
        if tool not in self._rules_by_tool:
            self._rules_by_tool[tool] = get_family_rules(self._rules, tool)
        return self._rules_by_tool[tool]


def compute_violation_stats(rule: PlaybookRule, cases: Sequence[TaskCase]) -> ViolationStats:
    """Counts only the cases in which some run calls the rule's family tool (any write tool for a base rule)."""
    # One counter per task, keyed by (is_violated, success).
    task_counts = [
        Counter((bool(find_violation_step(rule, run)), run.success) for run in case.runs)
        for case in cases
        if any(rule.family in run.tools if rule.family else run.write_tools for run in case.runs)
    ]
    total: Counter[tuple[bool, bool]] = Counter()
    for counts in task_counts:
        total.update(counts)
    paired_counts = [counts for counts in task_counts if len({is_violated for is_violated, _ in counts}) == 2]
    strata = [
        (
            estimate_proportion(counts[True, False], counts[True, True]),
            estimate_proportion(counts[False, False], counts[False, True]),
        )
        for counts in (paired_counts if len(paired_counts) >= _MIN_PAIRED_TASKS else [total])
    ]
    violating_count = total[True, True] + total[True, False]
    compliant_count = total[False, True] + total[False, False]
    return ViolationStats(
        ViolationCounts(violating_count, total[True, False], compliant_count, total[False, False]),
        estimate_difference(strata, _CONFIDENCE),
        violating_task_count=sum(1 for counts in task_counts if any(is_violated for is_violated, _ in counts)),
        failing_task_count=sum(1 for counts in task_counts if counts[True, False]),
    )


def exclude_violating_runs(rules: Sequence[PlaybookRule], cases: Sequence[TaskCase]) -> list[TaskCase]:
    """Copies `cases` without the runs that violate any of `rules`."""
    detector = ViolationDetector(rules)
    return [TaskCase(case.task, [run for run in case.runs if not detector.has_violation(run)]) for case in cases]

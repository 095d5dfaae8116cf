"""Renders playbooks as Markdown for evaluators and exports, and search reports as plain text."""

from collections.abc import Sequence

from curation.playbooks.report import EditResult, ScoreComparison, SearchReport, diff_rules
from reuse.notes.playbook_rules import BASE_FAMILY, PlaybookRule, list_families


def render_rules_markdown(rules: Sequence[PlaybookRule], heading: str = "##") -> str:
    sections = []
    for family in [BASE_FAMILY, *list_families(rules)]:
        lines = [
            f"- This general rule does not hold here: {rule.text}" if rule.waived else f"- {rule.text}"
            for rule in rules
            if rule.family == family
        ]
        if lines:
            title = f"When the task needs {family}" if family else "For every task"
            sections.append("\n".join([f"{heading} {title}", "", *lines]))
    return "\n\n".join(sections)


def format_rule(rule: PlaybookRule) -> str:
    """One line that is safe for a terminal: a dropped rule may contain control characters."""
    prefix = "Does not hold here: " if rule.waived else ""
    text = f"[{rule.family or 'base'}] {prefix}{rule.text}"
    return text if text.isprintable() else repr(text)


def format_diff(before: Sequence[PlaybookRule], after: Sequence[PlaybookRule]) -> str:
    return "\n".join(f"{sign} {format_rule(rule)}" for sign, rule in diff_rules(before, after))


def format_report(report: SearchReport) -> str:
    sizes = "{:,} training, {:,} validation and {:,} test tasks".format(*report.tasks)
    lines = [f"{sizes}; regression cases: {report.regression_cases:,}.", *report.remarks]
    if report.curve:
        lines += [report.method, f"Score: {report.measure.lower()}.", ""]
        result_lines = [_format_edit_result(number, result) for number, result in enumerate(report.tried, 1)]
        lines += result_lines or ["No edit to propose."]
    if report.has_changes:
        lines += ["", *format_diff(report.before, report.after).splitlines()]
        lines += [f"Retires the check for {format_rule(rule)}" for rule in report.retired]
    if report.test:
        curve = " → ".join(dict.fromkeys(f"{point.validation:.0%}" for point in report.curve))
        lines += [
            "",
            f"Validation: {curve}.",
            f"Final test: {_format_comparison(report.test)}, {report.test.formatted_p_value}.",
            report.verdict,
        ]
        if report.earlier_tests:
            lines.append(f"Earlier results scored on it: {report.earlier_tests}.")
    return "\n".join(lines)


def _format_edit_result(number: int, result: EditResult) -> str:
    rules = " → ".join(format_rule(rule) for rule in (result.edit.old, result.edit.new) if rule)
    comparisons = {"Training": result.training, "Validation": result.validation}
    scores = "".join(
        f" {name} {_format_comparison(comparison)}." for name, comparison in comparisons.items() if comparison
    )
    return f"{number:>3}. {result.state}: {result.edit.verb} {rules}\n     {result.reason}{scores}"


def _format_comparison(comparison: ScoreComparison) -> str:
    return f"{comparison.before:.0%} → {comparison.after:.0%}"

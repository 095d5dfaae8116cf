from argparse import ArgumentParser
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from curation.audit.change_log import format_count
from curation.editing import corrections
from reuse.evaluation.report import MIN_CASES, EvaluationReport, Proportion, RegressionCase
from reuse.evaluation.services import evaluate_bank
from trodden.management.banks import add_bank_option, get_bank

_METHODS = {"trodden": "Trodden", "whole_trajectory": "Whole run", "summary": "Summary"}
_SECTIONS = {
    "Tasks whose procedure another run shows": {
        "right_procedure": "got the right procedure",
        "wrong_procedure": "got another one",
    },
    "Tasks whose procedure no other run shows": {"declined": "rightly got nothing"},
    "The task's values, given the right procedure": {"rebound": "filled in", "misbound": "wrong value in their place"},
    "All that was handed over": {"leaked": "held an earlier run's value"},
}


class Command(BaseCommand):
    help = "Measure how well a bank serves tasks that it has not seen, by holding out its own runs. Changes nothing."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_bank_option(parser)
        parser.add_argument("--json", action="store_true", help="print the counts as JSON")

    def handle(self, *, bank: str, json: bool, **options: Any) -> None:
        selected_bank = get_bank(bank)
        cases = [
            RegressionCase(correction.task, correction.scope, str(correction.memory))
            for correction in corrections.list_active_corrections(bank=selected_bank)
        ]
        report = evaluate_bank(bank=selected_bank, regression_cases=cases)
        self.stdout.write(msgspec.json.encode(report).decode() if json else format_report(report))
        if report.regressions:
            raise CommandError(f"Regression cases that failed: {len(report.regressions):,}.")


def format_report(report: EvaluationReport) -> str:
    runs_label = format_count(report.verified_runs, "verified run")
    if report.sampled_runs < report.verified_runs:
        runs_label = f"a sample of {report.sampled_runs:,} of its {runs_label}"
    if report.enough_data:
        lines = [f"{report.bank}: {report.tasks:,} tasks from {runs_label}, each recalled without its own runs.", ""]
        lines += _format_table(report)
    else:
        requirement = f"It takes {MIN_CASES} different tasks that call tools; found {report.tasks} in {runs_label}."
        lines = [f"{report.bank}: not enough data. {requirement}"]
    if case_count := report.regression_cases:
        lines += ["", f"Regression cases passed: {case_count - len(report.regressions):,} of {case_count:,}."]
        lines += [f"  Memory {case.memory} is still served for {case.task[:100]!r}" for case in report.regressions]
    return "\n".join(lines)


def _format_table(report: EvaluationReport) -> list[str]:
    method_metrics = [report.methods[method] for method in _METHODS]
    lines = [_format_row("", list(_METHODS.values()))]
    for heading, rows in _SECTIONS.items():
        lines.append(heading)
        lines += [
            _format_row(label, [_format_cell(getattr(metrics, name)) for metrics in method_metrics])
            for name, label in rows.items()
        ]
    sizes = ["-" if metrics.median_tokens is None else f"{metrics.median_tokens:,}" for metrics in method_metrics]
    return [
        *lines,
        _format_row("median size in tokens", sizes),
        "",
        "Whole run: the run with the most similar task, as it is. Summary: that run's steps, without values.",
        f"A count with no percentage is not enough data: under {MIN_CASES} cases.",
    ]


def _format_cell(proportion: Proportion) -> str:
    counts = f"({proportion.count}/{proportion.of})"
    return f"{proportion.count / proportion.of:.0%} {counts}" if proportion.of >= MIN_CASES else counts


def _format_row(label: str, cells: list[str]) -> str:
    return f"  {label:<28}" + "".join(f"{cell:>16}" for cell in cells)

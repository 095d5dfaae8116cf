from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from reuse.experiments import treatment_effect
from reuse.experiments.intervals import IntervalEstimate
from trodden.management.banks import add_bank_option, get_bank


class Command(BaseCommand):
    help = "Compare runs that got their note with runs whose note was withheld. `trial --control` starts the trial."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_bank_option(parser)
        parser.add_argument("--days", type=int, metavar="N", help="only the last N days")
        parser.add_argument("--json", action="store_true")

    def handle(self, *, bank: str, days: int | None, json: bool, **options: Any) -> None:
        if days is not None and not 1 <= days <= 36_500:
            raise CommandError(f"--days must be from 1 to 36500, not {days}.")
        report = treatment_effect.get_treatment_effect(bank=get_bank(bank), days=days)
        self.stdout.write(msgspec.json.encode(report).decode() if json else "\n".join(_iter_report_lines(report)))


def _format_estimate(estimate: IntervalEstimate | None, scale: int) -> str:
    if estimate is None:
        return "not enough data"
    scaled = estimate.scale_by(scale)
    return f"{scaled.value:+,.1f} (95%: {scaled.low:+,.1f} to {scaled.high:+,.1f})"


def _iter_report_lines(report: treatment_effect.TreatmentEffect) -> Iterator[str]:
    yield f"{report.verdict.capitalize()}. {report.detail}"
    for name, arm in [("With a note", report.with_note), ("Without", report.without_note)]:
        if arm.recalls:
            rate = "" if arm.success is None else f"{arm.success:.1%} success in "
            yield f"{name:<30}{rate}{arm.outcomes:,} attested outcomes of {arm.recalls:,} recalls"
    estimates = [
        ("Gain, in points", report.gain, 100),
        ("Points per 1,000 note tokens", report.gain_per_thousand_tokens, 100),
        ("Steps saved per run", report.steps_saved, 1),
        ("Tokens saved per run, net", report.tokens_saved, 1),
    ]
    if report.gain:
        for name, estimate, scale in estimates:
            yield f"{name:<30}{_format_estimate(estimate, scale)}"
    if report.shadow_notes:
        yield f"{'Notes logged in shadow mode':<30}{report.shadow_notes:,}"
    if report.silent_objections:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in report.silent_objections.items())
        yield f"{'Problems logged and not told':<30}{kinds}"

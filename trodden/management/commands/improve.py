import shlex
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from curation.playbooks import services, versions
from curation.playbooks.evaluator import TIMEOUT_SECONDS, CommandEvaluator
from curation.playbooks.formatting import format_report
from curation.playbooks.proposals import EditProposal, EditProposals
from curation.playbooks.report import SearchReport
from curation.playbooks.splitting import MAX_TASKS
from reuse.models import Improvement
from trajectories.factories import create_redactor
from trodden.management.banks import add_bank_option, get_bank
from trodden.management.playbooks import add_scope_option, format_next_steps
from trodden.management.review_output import AUTHOR


class Command(BaseCommand):
    help = "Propose edits to the playbook, keep those that improve held-out tasks, and stage them for a curator."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_bank_option(parser)
        add_scope_option(parser)
        parser.add_argument("--evaluator", metavar="COMMAND", help="runs your agent with a playbook (default: replay)")
        parser.add_argument(
            "--timeout", type=int, default=TIMEOUT_SECONDS, metavar="SECONDS", help="for each evaluator call"
        )
        parser.add_argument("--tasks", type=int, default=MAX_TASKS, metavar="N", help="use at most this many tasks")
        parser.add_argument("--propose", type=Path, metavar="FILE", help="your own edits, as a JSON list")
        parser.add_argument("--json", action="store_true", help="print the whole report as JSON")

    def handle(self, *, bank: str, scope: str, evaluator: str | None, timeout: int, tasks: int, **options: Any) -> None:
        if min(timeout, tasks) < 1:
            raise CommandError(f"--timeout and --tasks must be above 0, not {timeout} and {tasks}.")
        selected_bank, self._stage = get_bank(bank), ""
        improvement = services.improve_playbook(
            bank=selected_bank,
            scope=create_redactor().redact_text(scope),
            author=AUTHOR,
            scorer=None if evaluator is None else CommandEvaluator(_split_command(evaluator), timeout),
            proposed=_read_proposals(options["propose"]) if options["propose"] else [],
            max_tasks=tasks,
            on_progress=self._print_stage if options["verbosity"] else lambda report: None,
        )
        report = versions.decode_report(improvement)
        if improvement.state == Improvement.State.FAILED:
            raise CommandError(f"{report.remarks[-1]} Nothing was staged.")
        if options["json"]:
            output = {"id": improvement.pk, "state": improvement.state, **improvement.report}
            self.stdout.write(msgspec.json.encode(output).decode())
            return
        self.stdout.write(f"{format_report(report)}\n\n{format_next_steps(improvement)}")
        if not scope and (other_scopes := services.list_scopes(bank=selected_bank, limit=10)):
            self.stdout.write(f"Runs with a scope count only with --scope: {', '.join(map(repr, other_scopes))}.")

    def _print_stage(self, report: SearchReport) -> None:
        if report.stage != self._stage:
            self._stage = report.stage
            self.stderr.write(f"{report.stage}…", style_func=str)


def _split_command(command: str) -> list[str]:
    try:
        arguments = shlex.split(command)
    except ValueError as error:
        raise CommandError(f"--evaluator: {error}.") from error
    if not arguments:
        raise CommandError("--evaluator is empty.")
    return arguments


def _read_proposals(path: Path) -> list[EditProposal]:
    try:
        proposals: list[EditProposal] = msgspec.json.decode(path.read_text("utf-8-sig"), type=EditProposals)
    except (OSError, UnicodeError, msgspec.DecodeError, RecursionError) as error:
        raise CommandError(f"{path}: {error}") from error
    return proposals

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import msgspec
from django.core.management import BaseCommand, CommandError

from banks.errors import VersionConflictError
from banks.models import Bank
from curation.audit.change_log import format_count
from trajectories.verdicts import rule_sets
from trajectories.verification.rules import Rule, Rules
from trodden.management.banks import add_bank_option, get_bank
from trodden.management.review_output import AUTHOR, format_command, sanitize_line


class Command(BaseCommand):
    help = "Show the bank's rules, list their versions, try a JSON file of rules on the stored runs, or save it."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", nargs="?", default="show", choices=["show", "history", "try", "save"])
        parser.add_argument("path", nargs="?", type=Path, metavar="FILE")
        add_bank_option(parser)
        parser.add_argument("--at", type=int, metavar="VERSION", help="the version to show (default: the latest)")

    def handle(self, *, action: str, path: Path | None, bank: str, at: int | None, **options: Any) -> None:
        selected_bank = get_bank(bank)
        versions = rule_sets.list_versions(bank=selected_bank)
        if action == "history":
            for rule_set in versions:
                self.stdout.write(
                    f"{rule_set.version}  {rule_set.created:%Y-%m-%d %H:%M}  "
                    f"{format_count(len(rule_set.rules), 'rule')}  {rule_set.author}"
                )
        elif action == "show":
            selected_version = (versions if at is None else versions.filter(version=at)).first()
            if at is not None and not selected_version:
                raise CommandError(f"The rules of {selected_bank} have no version {at}.")
            self.stdout.write(
                msgspec.json.format(msgspec.json.encode(selected_version.rules if selected_version else [])).decode()
            )
        elif path is None:
            raise CommandError(f"`rules {action}` takes a JSON file of rules.")
        else:
            rules, expected_version = _read_rules(path), rule_sets.get_active_version(bank=selected_bank)
            self._print_trial(rule_sets.dry_run_rules(bank=selected_bank, rules=rules))
            if action == "save":
                self._save_rules(selected_bank, rules, expected_version)

    def _print_trial(self, trial: rule_sets.Trial) -> None:
        self.stdout.write(f"Tried on the newest {format_count(trial.runs, 'run')}.")
        for rule in trial.rules:
            evidence_suffix = f"; it vouches for {rule.evidenced:,}" if rule.evidenced else ""
            self.stdout.write(
                f"{sanitize_line(rule.name)}: broken by {rule.broken:,}, "
                f"of which {rule.verified:,} verified{evidence_suffix}"
            )
            for violation in rule.examples:
                self.stdout.write(
                    f"  {sanitize_line(violation.run)} ({violation.status})  {sanitize_line(violation.message, 200)}"
                )

    def _save_rules(self, bank: Bank, rules: list[Rule], expected_version: int) -> None:
        try:
            rule_set = rule_sets.save_rules(bank=bank, rules=rules, author=AUTHOR, expected_version=expected_version)
        except VersionConflictError as error:
            raise CommandError(error) from error
        recheck_command = format_command(bank, "review", "recheck")
        self.stdout.write(
            f"Saved version {rule_set.version}, for new runs. To apply it to stored ones: {recheck_command}"
        )


def _read_rules(path: Path) -> list[Rule]:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Rules)
    except (OSError, UnicodeError, msgspec.DecodeError, RecursionError) as error:
        raise CommandError(f"{path}: {error}") from error
